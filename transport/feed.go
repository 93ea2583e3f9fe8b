package transport

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/switchyard/switchyard/transport/driver"
)

// A feed consumes one queue for a consumer, on one receiver after another.
type feed struct {
	c        *Consumer
	link     *link
	queue    driver.Queue
	prefetch int
	session  atomic.Pointer[session]
	trouble  trouble
	sessions int

	firstOnce sync.Once
	first     chan struct{} // closed when it first consumes, or fails for good
	firstErr  error
}

func (c *Consumer) addFeed(l *link, q driver.Queue) {
	f := &feed{c: c, link: l, queue: q, prefetch: c.sub.Prefetch, first: make(chan struct{})}
	if q.Kind == driver.Suspects {
		f.prefetch = 1 // so that a crash counts against one message alone
	}
	c.feeds = append(c.feeds, f)
}

func (f *feed) report(err error) {
	f.firstOnce.Do(func() {
		f.firstErr = err
		close(f.first)
	})
}

func (f *feed) awaitFirst(ctx context.Context) error {
	if f.link.spool != nil && !f.link.state.Load().usable() {
		return nil // a service with a spool starts while its broker is down
	}
	select {
	case <-f.first:
		return f.firstErr
	case <-f.c.intake.Done():
		return ErrClosed
	case <-ctx.Done():
		if trouble := f.trouble.get(); trouble != nil {
			return fmt.Errorf("%w: %w", ctx.Err(), trouble)
		}
		return f.link.explain(ctx.Err())
	}
}

func (f *feed) run() {
	pause := newBackoff()
	for f.c.intake.Err() == nil {
		conn, err := f.link.await(f.c.intake)
		if err != nil {
			return
		}
		began := time.Now()
		if err = f.serve(conn); f.c.intake.Err() != nil {
			return
		}
		if time.Since(began) > 2*time.Second {
			pause.Reset()
		}
		if err = f.link.repair(f.c.intake, conn, err, pause); err != nil {
			f.trouble.set(f.c.sub.log, "consuming", fmt.Errorf("queue %q: %w", f.queue.Name(), err))
		}
		if driver.IsPermanent(err) {
			f.report(err)
		}
	}
}

// serve consumes on one receiver until that is lost or the consumer's life ends.
func (f *feed) serve(conn *connection) error {
	if f.sessions == 0 {
		f.awaitSuspects()
	}
	opening, cancel := context.WithTimeout(f.c.intake, setupTimeout)
	stop := context.AfterFunc(conn.ctx, cancel)
	receiver, err := conn.Receiver(opening, f.queue, f.prefetch)
	stop()
	cancel()
	if err != nil {
		return err
	}
	s := newSession(f, conn, receiver)
	f.sessions++
	f.session.Store(s)
	defer f.session.Store(nil)
	f.trouble.set(f.c.sub.log, "consuming", nil)
	f.report(nil)
	return s.run()
}

// problem says why the feed is not consuming, if it is not.
func (f *feed) problem() error {
	if s := f.session.Load(); s != nil && s.ctx.Err() == nil {
		return nil
	}
	if err := f.trouble.get(); err != nil && f.link.state.Load().conn != nil {
		return err
	}
	return f.link.explain(fmt.Errorf("queue %q is not being consumed", f.queue.Name()))
}

// finishVolatile waits, once intake has stopped, for the deliveries that the
// broker would not bring again.
func (f *feed) finishVolatile() {
	s := f.session.Load()
	for !f.link.caps.Durable && s != nil && s.held.Load() > 0 && sleep(f.c.patience, time.Millisecond) {
		continue
	}
}
