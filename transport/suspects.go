package transport

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/switchyard/switchyard/transport/driver"
)

// A message that kills the process takes those prefetched with it along, and
// all their counts rise alike. So a high count only makes a suspect. Suspects
// then run one at a time, and one is parked when the deaths go on with it alone.
const (
	unexplainedDeliveries = 5
	soloDeliveries        = 3

	// ackTransit is how long an ack is given to reach the broker, which does
	// not answer one, before something runs that may kill the process.
	ackTransit = 50 * time.Millisecond
)

// suspects is a consumer's state of that inquiry.
type suspects struct {
	moving  atomic.Int64 // on their way to the side queue
	arrived atomic.Int64 // from there
	probe   sync.Once    // looks into that queue before it is consumed
	found   bool
}

// keepsSuspects reports whether a side queue would count deliveries afresh. On
// the subscription's own transport it does so whenever the work queue does.
func (s *subscription) keepsSuspects() bool {
	return s.failures != nil && (s.failures.caps.CountsDeliveries || s.failures == s.channel.link)
}

// screen reports whether d, which has been delivered count times, may run.
func (d *delivery) screen(count int) bool {
	s := d.session
	c := s.feed.c
	aside := s.feed.queue.Kind == driver.Suspects
	limit := soloDeliveries
	switch {
	case aside:
		// Were this one to kill the process before its original is acked, that
		// would become a suspect all over again.
		for c.suspects.moving.Load() > 0 && sleep(c.intake, ackTransit) {
			continue
		}
		c.suspects.arrived.Add(1)
	case count <= unexplainedDeliveries || s.sub.failures == nil:
		return true
	case s.sub.keepsSuspects() && !s.sub.Ordered:
		c.suspects.moving.Add(1)
		c.goroutines.Go(d.setAside)
		return false
	default: // in place, to keep the order
		limit += unexplainedDeliveries
	}
	// Those before a suspect have been acked, so the first is the one that ran last.
	judging := s.judging
	switch s.judging = false; {
	case !judging || count <= limit:
		d.info.Alone = true
		return true
	case !aside && s.sub.keepsSuspects():
		d.tryAside()
	default:
		d.parkUnrun(fmt.Errorf("the process ended %d times while this message ran alone, so it seems to kill the process", soloDeliveries))
	}
	return false
}

// tryAside is the last word on an ordered suspect. Clean stops raise a count as
// crashes do, so only a fresh one can convict it. Nothing behind it is received
// until its copy has had its turn, or holds its lane.
func (d *delivery) tryAside() {
	c := d.session.feed.c
	arrived := c.suspects.arrived.Load()
	c.suspects.moving.Add(1)
	d.setAside()
	ctx, cancel := context.WithTimeout(c.intake, c.sub.Timeout)
	defer cancel()
	for c.suspects.arrived.Load() == arrived && sleep(ctx, ackTransit) {
		continue // until the time-out, if another instance has taken it
	}
	c.sideFeed().awaitQuiet(ctx)
}

func (d *delivery) setAside() {
	c := d.session.feed.c
	defer c.suspects.moving.Add(-1)
	defer d.clear()
	why := errors.New("it was delivered again and again without an outcome")
	if d.move(c.life, c.sub.queue(driver.Suspects), d.info.Attempt, why) {
		c.sub.log.Warn("a message is suspected of killing the process, and will run alone", "id", d.info.Envelope.ID)
		d.ackSurely()
	}
}

// ackSurely returns once the ack should be with the broker.
func (d *delivery) ackSurely() {
	s := d.session
	written := make(chan struct{})
	s.ack(d.tag, written)
	select {
	case <-written:
		sleep(s.ctx, ackTransit)
	case <-s.ctx.Done():
	}
}

// awaitSuspects holds a starting process's work back until the suspects that
// wait have run, so that their crashes count against nothing else.
func (f *feed) awaitSuspects() {
	s := f.c.sub
	if !s.keepsSuspects() {
		return
	}
	side := f.c.sideFeed()
	f.c.suspects.probe.Do(func() { f.c.suspects.found = side.depth() > 0 })
	if f == side || !f.c.suspects.found {
		return
	}
	f.report(nil) // Subscribe need not wait for this
	ctx, cancel := context.WithTimeout(f.c.intake, s.Timeout)
	defer cancel()
	side.awaitQuiet(ctx)
}

func (c *Consumer) sideFeed() *feed { return c.feeds[len(c.feeds)-1] }

// awaitQuiet returns when the feed has been consuming, and has held nothing, for a moment.
func (f *feed) awaitQuiet(ctx context.Context) {
	for quiet := 0; quiet < 5 && sleep(ctx, ackTransit); quiet++ {
		if running := f.session.Load(); running == nil || running.held.Load() > 0 {
			quiet = 0
		}
	}
}

// depth counts what waits in the feed's queue, or gives 0 if it cannot tell at once.
func (f *feed) depth() int {
	if f.link.state.Load().conn == nil {
		return 0
	}
	ctx, cancel := context.WithTimeout(f.c.intake, closeTimeout)
	defer cancel()
	n, _ := f.link.depth(ctx, f.queue)
	return n
}
