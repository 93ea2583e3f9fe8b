package transport

import (
	"context"

	"github.com/switchyard/switchyard/transport/driver"
)

// A Receipt is the outcome of an asynchronous publish.
type Receipt struct {
	channel string
	outbox  *outbox // nil where there was none to send by
	entries []entry
	left    int // under the outbox's mutex
	done    chan struct{}
	end     func(error) // ends the span, and tells the observer

	one [1]entry // spares a single message an allocation
}

func newReceipt(o *outbox, channel string, n int) *Receipt {
	r := &Receipt{channel: channel, outbox: o, left: n, done: make(chan struct{})}
	if r.entries = r.one[:min(n, 1)]; n > 1 {
		r.entries = make([]entry, n)
	}
	for i := range r.entries {
		r.entries[i].receipt = r
	}
	if n == 0 || o == nil {
		close(r.done)
	}
	return r
}

// Done is closed once every message has its outcome.
func (r *Receipt) Done() <-chan struct{} { return r.done }

// Wait returns what Publish would have: nil or a [*PublishError]. If ctx ends
// first, the messages still under way are reported as [ErrUnknown], and go on.
// It may be called any number of times.
func (r *Receipt) Wait(ctx context.Context) error {
	select {
	case <-r.done:
		return r.report(nil)
	case <-ctx.Done():
	}
	if r.outbox == nil {
		return r.report(nil)
	}
	unresolved := because(ErrUnknown, r.outbox.explain(ctx.Err()))
	r.outbox.mu.Lock()
	defer r.outbox.mu.Unlock()
	return r.report(unresolved)
}

// conclude is Wait for the one caller that owns the receipt: when ctx ends, it
// withdraws what is unsent.
func (r *Receipt) conclude(ctx context.Context) error {
	select {
	case <-r.done:
	case <-ctx.Done():
		if r.outbox != nil {
			r.outbox.abandon(r, ctx.Err())
		}
	}
	err := r.report(nil)
	if r.end != nil {
		r.end(err)
	}
	return err
}

func (r *Receipt) report(unresolved error) error {
	var failures []Failure
	for i := range r.entries {
		e := &r.entries[i]
		err := e.err
		if !e.resolved && err == nil {
			err = unresolved
		}
		if err != nil {
			failures = append(failures, Failure{Index: i, ID: e.id, Err: err})
		}
	}
	if failures == nil {
		return nil
	}
	return &PublishError{Channel: r.channel, Failures: failures}
}

// send queues one message that needs no place, and waits for its outcome.
func (o *outbox) send(ctx context.Context, m driver.Message) error {
	r := o.post(m)
	if r.conclude(ctx) != nil {
		return r.entries[0].err
	}
	return nil
}

func (o *outbox) post(m driver.Message) *Receipt {
	r := newReceipt(o, "", 1)
	r.entries[0].msg, r.entries[0].id = m, m.ID
	o.enqueue(r.entries)
	return r
}
