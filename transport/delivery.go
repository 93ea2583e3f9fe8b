package transport

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/switchyard/switchyard/internal/seam"
	"github.com/switchyard/switchyard/transport/driver"
)

// A delivery is a received message until it is settled.
type delivery struct {
	info    seam.Info
	session *session
	tag     uint64
	native  driver.Native
	// The dispatcher may take an identity from the body. These are what came
	// on the wire.
	wireID, wireCorrelationID string

	copied    bool  // it came back from a rung, the suspects or the parking lot
	undecoded error // why the payload is not in the channel's format
	holds     int
	unstick   func() // set while the message counts as stuck
}

func (s *session) newDelivery(in *driver.Delivery) *delivery {
	d := &delivery{session: s, tag: in.Tag, native: in.Native}
	history, err := s.sub.unpack(in)
	stamp(&in.Envelope)
	d.info = seam.Info{Envelope: in.Envelope, Attempt: history.attempts, Retained: history.retained}
	d.wireID, d.wireCorrelationID, d.copied, d.undecoded = in.ID, in.CorrelationID, history.copied, err
	return d
}

// admit reports whether d is for the dispatcher, and otherwise deals with it.
func (d *delivery) admit(count int) bool {
	s := d.session
	switch {
	case !d.copied && !s.feed.link.caps.Routes && !matchesAny(s.sub.Own.Topics, d.info.Envelope.Topic):
		s.ack(d.tag, nil)
	case d.undecoded != nil:
		d.parkUnrun(d.undecoded)
	default:
		return d.screen(count)
	}
	return false
}

func (d *delivery) parkUnrun(why error) {
	c := d.session.feed.c
	c.goroutines.Go(func() { d.Settle(c.life, seam.Result{Err: why, Park: true}) })
}

func (d *delivery) Info() *seam.Info      { return &d.info }
func (d *delivery) Gone() <-chan struct{} { return d.session.gone }

func (d *delivery) Settle(ctx context.Context, r seam.Result) (wait time.Duration) {
	s := d.session.sub
	if r.Hold && !r.Request && !r.Park {
		d.stick(fmt.Errorf("a handler holds its message: %w", r.Err))
		d.holds++
		return min(25*time.Millisecond<<min(d.holds, 6), time.Second)
	}
	defer d.clear()
	if r.Reply != nil {
		d.reply(ctx, *r.Reply)
	}
	switch attempt := d.info.Attempt; {
	case r.Expired:
		d.finish(Event{Kind: EventExpired})
	case r.Err == nil:
		d.finish(Event{Kind: EventHandled})
	case r.Request || s.failures == nil:
		d.finish(Event{Kind: EventDropped, Err: r.Err})
	case r.Park || attempt >= len(s.Retry):
		if d.move(ctx, s.queue(driver.Parking), attempt, r.Err) {
			d.finish(Event{Kind: EventParked, Err: r.Err})
		}
	case s.Ordered:
		d.info.Attempt++
		d.record(Event{Kind: EventRetried, Err: r.Err, Delay: s.Retry[attempt]})
		return s.Retry[attempt]
	default:
		rung := s.queue(driver.Rung)
		if rung.Delay = s.Retry[attempt]; d.move(ctx, rung, attempt+1, r.Err) {
			d.info.Attempt++
			d.finish(Event{Kind: EventRetried, Err: r.Err, Delay: rung.Delay})
		}
	}
	return 0
}

// finish acks a message whose fate is safe.
func (d *delivery) finish(e Event) {
	d.record(e)
	if d.info.Alone {
		d.ackSurely()
	} else {
		d.session.ack(d.tag, nil)
	}
}

// move copies the message to a queue, trying for as long as it is ours. It
// reports whether the copy is confirmed; if not, the message will come again.
func (d *delivery) move(ctx context.Context, to driver.Queue, attempts int, why error) bool {
	s := d.session
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if s.gone != nil {
		if s.ctx.Err() != nil {
			return false
		}
		defer context.AfterFunc(s.ctx, cancel)()
	}
	e := d.info.Envelope
	e.CorrelationID = d.wireCorrelationID // which picked its partition
	message := pack(e, d.native, history{
		attempts: attempts, reason: why.Error(), failedAt: time.Now(), retained: d.info.Retained, undecoded: d.undecoded != nil,
	})
	o := s.sub.outbox(to)
	for pause := newBackoff(); ; {
		r := o.post(message)
		// A copy is never withdrawn for being slow: it would be sent twice.
		brief, stop := context.WithTimeout(ctx, 5*time.Second)
		if failed, ok := errors.AsType[*PublishError](r.Wait(brief)); ok && ctx.Err() == nil {
			d.stick(fmt.Errorf("a message cannot be copied to %q, and stays unacked: %w", to.Name(), failed.Failures[0].Err))
		}
		stop()
		if r.conclude(ctx) == nil {
			return true
		}
		if !sleep(ctx, pause.NextBackOff()) {
			return false
		}
	}
}

// stick makes the subscription unhealthy until the message is settled or gone.
func (d *delivery) stick(err error) {
	c := d.session.feed.c
	if d.unstick == nil {
		release := sync.OnceFunc(c.stick())
		stop := context.AfterFunc(d.session.ctx, release)
		d.unstick = func() {
			stop()
			release()
		}
	}
	c.blame(err)
}

func (d *delivery) clear() {
	if d.unstick != nil {
		d.unstick()
		d.unstick = nil
	}
}
