package transport

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/internal/window"
)

const defaultWindow = 256

// An outbox carries messages to one target in order, across reconnects, and
// resolves each one once.
type outbox struct {
	outboxConfig
	// places holds publishers back. Outputs and copies take none: the prefetch
	// bounds them, and they must never wait behind a publisher.
	places  *semaphore.Weighted
	wake    signal
	trouble trouble

	mu       sync.Mutex
	window   *window.Window[*entry]
	sending  *sending // the sender whose outcomes count
	started  bool
	refusing bool
	closed   bool
	pending  int           // unresolved entries, less those read from the spool
	idle     chan struct{} // if not nil, closed when pending reaches 0

	// While diverting, what publishers bring goes behind what the spool holds.
	spooler   *spooler
	diverting bool
	toSpool   []*entry

	confirmed, failed, unroutable uint64
}

type outboxConfig struct {
	yard *Yard
	link *link
	log  *slog.Logger
	size int
	open func(context.Context, *connection, driver.Outcomes) (driver.Sender, error)
	// once means that what may have been sent is not sent again.
	once bool
	// routed reports whether a queue that we declare should have taken a topic.
	routed         func(topic string) bool
	dropUnroutable bool
	// watched means that only watches take its messages. Those are no routes, so
	// one that is reported as unroutable may well have arrived.
	watched bool
}

// An entry is one message in an outbox. The outbox's mutex guards all but msg.
type entry struct {
	msg     driver.Message
	receipt *Receipt
	id      string
	// unframed is kept for the spool where msg is not the envelope itself.
	unframed *envelope.Envelope

	err       error
	resolved  bool
	placed    bool // holds a place, and may be spooled
	fromSpool bool
	touched   bool // the broker or the disk may have it
	diverted  bool
	rerouted  bool
}

func (e *entry) out() bool { return e.resolved || e.diverted }

// undone says what is known of an entry that is given up for cause.
func (e *entry) undone(cause error) error {
	if e.touched {
		return because(ErrUnknown, cause)
	}
	return because(ErrNotSent, cause)
}

func (y *Yard) newOutbox(c outboxConfig) *outbox {
	c.yard = y
	o := &outbox{outboxConfig: c, places: semaphore.NewWeighted(int64(c.size)), wake: newSignal(), window: window.New[*entry](c.size)}
	y.mu.Lock()
	defer y.mu.Unlock()
	o.closed = y.sendCtx.Err() != nil
	y.outboxes = append(y.outboxes, o)
	return o
}

func senderTo(target driver.Target) func(context.Context, *connection, driver.Outcomes) (driver.Sender, error) {
	return func(ctx context.Context, c *connection, outcomes driver.Outcomes) (driver.Sender, error) {
		return c.Sender(ctx, target, outcomes)
	}
}

// admit queues a publisher's entries as places come free, until ctx ends.
func (o *outbox) admit(ctx context.Context, r *Receipt) {
	// Taking a part of the window at a time keeps the rest of it in flight.
	for chunk := range slices.Chunk(r.entries, max(o.size/4, 1)) {
		valid := 0
		for i := range chunk {
			if chunk[i].err == nil {
				valid++
			}
		}
		var err error
		if valid > 0 {
			err = o.places.Acquire(ctx, int64(valid))
		}
		for i := range chunk {
			if e := &chunk[i]; e.err == nil && err != nil {
				e.err = because(ErrNotSent, o.explain(err))
			} else {
				e.placed = e.err == nil
			}
		}
		o.enqueue(chunk)
	}
}

// enqueue queues entries without waiting. One that has an error is resolved at once.
func (o *outbox) enqueue(entries []entry) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.spooler != nil && !o.link.state.Load().usable() {
		o.divert()
	}
	for i := range entries {
		e := &entries[i]
		if !e.fromSpool {
			o.pending++
		}
		switch {
		case e.err != nil:
			o.resolve(e, e.err)
		case o.closed || o.refusing && !e.fromSpool:
			o.resolve(e, because(ErrNotSent, ErrClosed))
		case e.placed && o.diverting:
			e.diverted = true
			o.toSpool = append(o.toSpool, e)
			o.spooler.wake.raise()
		default:
			o.window.Push(e)
		}
	}
	o.start()
}

// start wakes the goroutine that sends, which an unused outbox does not have.
// The caller holds the mutex.
func (o *outbox) start() {
	if o.closed || !o.window.Ready() {
		return
	}
	if o.wake.raise(); !o.started {
		o.started = true
		o.yard.senders.Go(func() { o.run(o.yard.sendCtx) })
	}
}

// divert sends what publishers wait for to the spool, in order, and all that
// they bring from now on. The caller holds the mutex.
func (o *outbox) divert() {
	if o.diverting {
		return
	}
	o.diverting = true
	for _, e := range o.window.All() {
		if e.placed && !e.out() {
			e.diverted = true
			o.toSpool = append(o.toSpool, e)
		}
	}
	o.window.Drop((*entry).out)
	o.spooler.wake.raise()
}

// resolve gives e its outcome. The caller holds the mutex.
func (o *outbox) resolve(e *entry, err error) {
	if e.resolved {
		return
	}
	if e.resolved, e.err = true, err; err != nil {
		o.failed++
	}
	if e.placed {
		o.places.Release(1)
	}
	if !e.fromSpool {
		if o.pending--; o.pending == 0 && o.idle != nil {
			close(o.idle)
			o.idle = nil
		}
	}
	if e.receipt.left--; e.receipt.left == 0 {
		close(e.receipt.done)
	}
}

// abandon gives up on what is unresolved of r. None of it is sent from now on.
func (o *outbox) abandon(r *Receipt, cause error) {
	cause = o.explain(cause)
	o.mu.Lock()
	defer o.mu.Unlock()
	for i := range r.entries {
		if e := &r.entries[i]; !e.resolved {
			o.resolve(e, e.undone(cause))
		}
	}
	o.window.Drop((*entry).out)
	o.toSpool = slices.DeleteFunc(o.toSpool, func(e *entry) bool { return e.resolved })
}

func (o *outbox) explain(err error) error {
	if trouble := o.trouble.get(); trouble != nil && o.link.state.Load().usable() {
		return fmt.Errorf("%w: %s", err, trouble.Error())
	}
	return o.link.explain(err)
}

// refuseMore fails all that comes from now on. What is queued goes on.
func (o *outbox) refuseMore() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.refusing = true
}

// flush waits until nobody waits for anything in the outbox.
func (o *outbox) flush(ctx context.Context) {
	o.mu.Lock()
	if o.pending == 0 {
		o.mu.Unlock()
		return
	}
	idle := make(chan struct{})
	o.idle = idle
	o.mu.Unlock()
	select {
	case <-idle:
	case <-ctx.Done():
	}
}

// close fails what is left and all that comes later, and returns how many were left.
func (o *outbox) close() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	left := o.pending
	for _, e := range slices.Concat(o.window.All(), o.toSpool) {
		// An entry that the spool is writing is resolved by the writer.
		if !e.diverted || slices.Contains(o.toSpool, e) {
			o.resolve(e, e.undone(ErrClosed))
		}
	}
	o.toSpool = nil
	o.window.Drop((*entry).out)
	return left
}
