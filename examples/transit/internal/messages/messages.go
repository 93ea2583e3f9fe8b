// Package messages declares what travels on the three queues.
package messages

import (
	"strconv"
	"time"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/envelope/protobuf"
	"github.com/switchyard/switchyard/examples/transit/internal/gtfs"
)

// The channels of the configuration.
const (
	RealtimeChannel    = "realtime"
	InferenceChannel   = "inference"
	PredictionsChannel = "predictions"
)

// Reports are what buses post. The proxy's envelope gives each its id and time.
var Reports = envelope.Type[Post]{
	Name:          "transit.report",
	CorrelationID: func(p Post) string { return p.Report.Vehicle.Name() },
}

// Positions are what the inference engines make of reports.
var Positions = envelope.Type[Position]{
	Name:          "transit.position",
	CorrelationID: func(p Position) string { return p.Vehicle },
	Topic:         noTopic[Position],
}

// Predictions come from outside. They share one lane, since a feed amends the one before.
var Predictions = envelope.Type[*gtfs.FeedMessage]{
	Name:          "transit.predictions",
	CorrelationID: func(*gtfs.FeedMessage) string { return "feed" },
	Topic:         noTopic[*gtfs.FeedMessage],
	Codec:         protobuf.Codec[*gtfs.FeedMessage]{},
}

// noTopic keeps the first ZeroMQ frame exactly the channel's address.
func noTopic[T any](T) string { return "" }

// A Post is the body that a bus sends.
type Post struct {
	Report Report `json:"CcLocationReport"`
}

// A Report is the part of a CcLocationReport that the engines read. Its
// numbers are pointers so that one that is missing or null is not read as 0.
type Report struct {
	Vehicle Vehicle `json:"vehicle"`
	// Time has a zone such as -00:00 or -05, or none.
	Time string `json:"time-reported"`
	// Latitude and Longitude are millionths of a degree.
	Latitude  *int64 `json:"latitude"`
	Longitude *int64 `json:"longitude"`
	Direction struct {
		Degrees *float64 `json:"deg"`
	} `json:"direction"`
	// Speed is 30 at rest, and 2 more for each mile per hour.
	Speed *float64 `json:"speed"`
	Route struct {
		Name string `json:"route-designator"`
	} `json:"routeID"`
}

// A Vehicle is a bus of an agency.
type Vehicle struct {
	ID     *int64 `json:"vehicle-id"`
	Agency string `json:"agencydesignator"`
}

// Name returns a name such as "CITY BUS_7579", or "" if a part is missing.
func (v Vehicle) Name() string {
	if v.ID == nil || v.Agency == "" {
		return ""
	}
	return v.Agency + "_" + strconv.FormatInt(*v.ID, 10)
}

// A Position is where a vehicle was, in ordinary units.
type Position struct {
	// UUID and Received are the id and time that the proxy gave the report.
	UUID      string    `json:"uuid"`
	Received  time.Time `json:"received"`
	Vehicle   string    `json:"vehicle"`
	Route     string    `json:"route,omitempty"`
	Time      time.Time `json:"time"`
	Latitude  float64   `json:"latitude"`
	Longitude float64   `json:"longitude"`
	Bearing   *float64  `json:"bearing,omitempty"`
	// MPH is nil, and Motion unknown, if there is neither a speed nor an earlier fix.
	MPH    *float64 `json:"mph,omitempty"`
	Motion Motion   `json:"motion"`
	// Engine is the subscription of the engine that made the position.
	Engine string `json:"engine"`
}

// Motion says whether a vehicle is under way.
type Motion string

// The kinds of motion.
const (
	Moving  Motion = "moving"
	Stopped Motion = "stopped"
	Unknown Motion = "unknown"
)
