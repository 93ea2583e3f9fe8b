// Package fleet simulates what lies outside the system: buses that post
// reports, and a source of predictions for them.
//
// Where a bus is follows from its number and the clock, so the two agree even
// when they run in different processes.
package fleet

import (
	"fmt"
	"time"

	"github.com/switchyard/switchyard/examples/transit/internal/gtfs"
	"github.com/switchyard/switchyard/examples/transit/internal/messages"
)

// Each bus drives a leg, waits at a stop, and turns round at either end of its avenue.
const (
	driveTime  = 30 * time.Second
	legTime    = driveTime + 10*time.Second
	legsPerRun = 20
	cruiseMPH  = 18
	legLength  = 2171 // in millionths of a degree: what cruiseMPH covers in driveTime
)

// A bus is a number from 0.
type bus int

func (b bus) vehicle() messages.Vehicle {
	return messages.Vehicle{ID: new(int64(1000 + b)), Agency: "CITY BUS"}
}

func (b bus) route() string { return fmt.Sprint("A", b%60+1) }

// leg returns how many legs the bus has finished, and how long ago it began this one.
func (b bus) leg(now time.Time) (int64, time.Duration) {
	elapsed := time.Duration(now.UnixNano()) + time.Duration(b)*37*time.Second
	return int64(elapsed / legTime), elapsed % legTime
}

// stop returns the stop at which a leg begins, counted from the south.
func stop(leg int64) int64 {
	n := leg % (2 * legsPerRun)
	return min(n, 2*legsPerRun-n)
}

// report returns the bus's report number n. As in a real fleet, some are of no use.
func (b bus) report(n int, now time.Time) messages.Post {
	leg, since := b.leg(now)
	step := stop(leg+1) - stop(leg)
	r := messages.Report{
		Vehicle:   b.vehicle(),
		Latitude:  new(40_700_000 + stop(leg)*legLength + step*legLength*int64(min(since, driveTime))/int64(driveTime)),
		Longitude: new(-74_000_000 + int64(b%60)*3000),
		Speed:     new(30.0),
	}
	r.Route.Name, r.Direction.Degrees = b.route(), new(float64(90-90*step))
	if since < driveTime {
		*r.Speed += 2 * cruiseMPH
	}
	switch (int(b) + 7*n) % 100 {
	case 3, 53:
		*r.Latitude, *r.Longitude = 0, 0
	case 11:
		now = now.AddDate(0, 0, 1024*7) // a GPS week rollover
	}
	r.Time = now.UTC().Format("2006-01-02T15:04:05.000") + "-00:00"
	return messages.Post{Report: r}
}

// trip predicts the bus's next three stops.
func (b bus) trip(now time.Time) *gtfs.FeedEntity {
	name := b.vehicle().Name()
	leg, since := b.leg(now)
	if since >= driveTime {
		leg, since = leg+1, since-legTime
	}
	update := &gtfs.TripUpdate{
		Trip:    &gtfs.TripDescriptor{TripId: new(fmt.Sprintf("%s-%d-%d", b.route(), b, leg/legsPerRun%1000))},
		Vehicle: &gtfs.VehicleDescriptor{Id: &name},
	}
	for ahead := range int64(3) {
		update.StopTimeUpdate = append(update.StopTimeUpdate, &gtfs.StopTimeUpdate{
			StopId:  new(fmt.Sprintf("%s-%d", b.route(), stop(leg+1+ahead))),
			Arrival: &gtfs.StopTimeEvent{Time: new(now.Add(driveTime - since + time.Duration(ahead)*legTime).Unix())},
		})
	}
	return &gtfs.FeedEntity{Id: &name, TripUpdate: update}
}

// Feeds returns predictions for a fleet, as differential feeds of at most 100 vehicles.
func Feeds(buses int, now time.Time) []*gtfs.FeedMessage {
	var feeds []*gtfs.FeedMessage
	for b := range bus(buses) {
		if b%100 == 0 {
			feeds = append(feeds, &gtfs.FeedMessage{Header: &gtfs.FeedHeader{
				GtfsRealtimeVersion: new("2.0"), Incrementality: gtfs.FeedHeader_DIFFERENTIAL.Enum(), Timestamp: new(uint64(now.Unix())),
			}})
		}
		feed := feeds[len(feeds)-1]
		feed.Entity = append(feed.Entity, b.trip(now))
	}
	return feeds
}
