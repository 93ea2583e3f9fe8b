package transport

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/switchyard/switchyard/transport/driver"
)

// A sending is the life of one driver.Sender, and hears its outcomes.
type sending struct {
	o    *outbox
	lose context.CancelCauseFunc
	// worked is set once the broker has confirmed anything. Under the outbox's mutex.
	worked bool
}

// run sends the outbox's entries on one sender after another until ctx ends.
func (o *outbox) run(ctx context.Context) {
	pause := newBackoff()
	for o.awaitWork(ctx) {
		c, err := o.link.await(ctx)
		if err != nil {
			return
		}
		worked, err := o.serve(ctx, c)
		if worked {
			pause.Reset()
		}
		if err = o.link.repair(ctx, c, err, pause); err != nil {
			o.trouble.set(o.log, "sending", err)
		}
		if driver.IsPermanent(err) {
			o.giveUp(err)
		}
	}
}

// awaitWork keeps an idle outbox from holding a sender open after a failure.
func (o *outbox) awaitWork(ctx context.Context) bool {
	for ctx.Err() == nil {
		o.mu.Lock()
		ready := o.window.Ready()
		o.mu.Unlock()
		if ready {
			return true
		}
		select {
		case <-o.wake:
		case <-ctx.Done():
		}
	}
	return false
}

// serve sends on one sender until it is lost, and then takes back what it had
// not confirmed.
func (o *outbox) serve(stop context.Context, c *connection) (worked bool, err error) {
	ctx, lose := context.WithCancelCause(c.ctx)
	defer lose(nil)
	defer context.AfterFunc(stop, func() { lose(ErrClosed) })()
	s := &sending{o: o, lose: lose}

	opening, cancel := context.WithTimeout(ctx, setupTimeout)
	sender, err := o.open(opening, c, s)
	cancel()
	if err != nil {
		return false, err
	}
	o.mu.Lock()
	o.sending = s
	o.mu.Unlock()

	var batch []driver.Outgoing
	for ctx.Err() == nil {
		if batch = o.take(batch[:0]); len(batch) > 0 {
			if err := sender.Send(ctx, batch); err != nil {
				lose(err)
			}
			clear(batch)
			continue
		}
		select {
		case <-o.wake:
			// Go runs a woken goroutine next, so without this each publisher of a crowd would get a write of its own.
			runtime.Gosched()
		case <-ctx.Done():
		}
	}
	err = context.Cause(ctx)
	worked = o.rewind(s, err)
	closing, cancel := context.WithTimeout(c.ctx, closeTimeout)
	defer cancel()
	_ = sender.Close(closing) // all that it could still report has been taken back
	return worked, err
}

func (o *outbox) take(batch []driver.Outgoing) []driver.Outgoing {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.window.Take(func(seq uint64, e *entry) {
		e.touched = true
		batch = append(batch, driver.Outgoing{Message: &e.msg, Seq: seq})
	})
	return batch
}

func (o *outbox) rewind(s *sending, cause error) (worked bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.sending = nil
	o.window.Rewind()
	if o.once {
		for _, e := range o.window.All() {
			if e.touched && !e.out() {
				o.resolve(e, because(ErrUnknown, cause))
			}
		}
	}
	o.window.Drop((*entry).out)
	return s.worked
}

// giveUp fails all that waits, for a cause that sending again would not cure.
func (o *outbox) giveUp(cause error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, e := range o.window.All() {
		if !e.out() {
			o.resolve(e, because(ErrRefused, cause))
		}
	}
	o.window.Drop((*entry).out)
}

func (s *sending) Lost(err error) {
	if err == nil {
		err = errors.New("the sender was closed")
	}
	s.lose(err)
}

func (s *sending) Confirm(seq uint64, err error) {
	o := s.o
	o.mu.Lock()
	defer o.mu.Unlock()
	e, ok := o.window.Peek(seq)
	if o.sending != s || !ok {
		return
	}
	switch unroutable := err != nil && errors.Is(err, driver.ErrUnroutable); {
	case err == nil:
		if o.confirmed++; !s.worked {
			s.worked = true
			o.trouble.set(o.log, "sending", nil)
		}
	case unroutable && o.routed != nil && o.routed(e.msg.Topic):
		// A queue was deleted. Declare it again and resend, rather than drop.
		if !e.rerouted && !e.out() {
			e.rerouted = true
			s.lose(fmt.Errorf("a queue or binding that should take the topic %q is missing", e.msg.Topic))
			return
		}
	case unroutable && o.watched:
		err = nil
	case unroutable && o.dropUnroutable:
		if o.unroutable++; o.unroutable&(o.unroutable-1) == 0 { // the 1st, 2nd, 4th...
			o.log.Warn("dropped a message that no subscription takes", "topic", e.msg.Topic, "id", e.id, "so_far", o.unroutable)
		}
		err = nil
	}
	o.window.Confirm(seq)
	if err != nil {
		err = because(ErrRefused, err)
	}
	if !e.diverted {
		o.resolve(e, err)
	}
	if o.window.Ready() {
		o.wake.raise()
	}
}
