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
	moving atomic.Int64 // on their way to the side queue
	probe  sync.Once    // looks into that queue before it is consumed
	found  bool
}

func (s *subscription) keepsSuspects() bool {
	return s.failures != nil && s.failures.caps.CountsDeliveries && !s.Ordered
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
	case count <= unexplainedDeliveries || s.sub.failures == nil:
		return true
	case s.sub.keepsSuspects():
		c.suspects.moving.Add(1)
		c.goroutines.Go(d.setAside)
		return false
	default: // in place, to keep the order
		limit += unexplainedDeliveries
	}
	// Those before a suspect have been acked, so the first is the one that ran last.
	judging := s.judging
	if s.judging = false; judging && count > limit {
		d.parkUnrun(fmt.Errorf("the process ended %d times while this message ran alone, so it seems to kill the process", soloDeliveries))
		return false
	}
	d.info.Alone = true
	return true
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
	side := f.c.feeds[len(f.c.feeds)-1]
	f.c.suspects.probe.Do(func() { f.c.suspects.found = side.depth() > 0 })
	if f == side || !f.c.suspects.found {
		return
	}
	f.report(nil) // Subscribe need not wait for this
	ctx, cancel := context.WithTimeout(f.c.intake, s.Timeout)
	defer cancel()
	for quiet := 0; quiet < 5 && sleep(ctx, ackTransit); quiet++ {
		if running := side.session.Load(); running == nil || running.held.Load() > 0 {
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
