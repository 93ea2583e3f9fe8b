package dispatch

import (
	"context"
	"errors"
	"fmt"

	"github.com/switchyard/switchyard/envelope"
)

// A BatchHandler does the work for several messages. It returns nil if all
// are done, one error for all of them, or [Outcomes] with one for each.
type BatchHandler[T any] func(ctx context.Context, batch []*Message[T]) error

// Outcomes is the error by which a [BatchHandler] gives each message its own
// result. It is as long as the batch, and nil stands for done.
type Outcomes []error

func (o Outcomes) Error() string {
	if err := errors.Join(o...); err != nil {
		return err.Error()
	}
	return "no message of the batch failed"
}

// HandleBatch makes h the handler of t, with up to size messages at a time.
//
// A batch is what has piled up, so an idle subscription adds no delay; a low
// concurrency and a prefetch of at least twice size make batches full. It has
// at most one message for each correlation id, and shares one time-out.
// Middleware runs for each message, all of it around the one call of h, whose
// context is the one that the first message's middleware passed on.
func HandleBatch[T any](d *Dispatcher, t envelope.Type[T], size int, h BatchHandler[T]) {
	if size < 1 {
		panic(fmt.Sprintf("dispatch: the batch size of %q must be at least 1", t.Name))
	}
	r := newRoute(t, func(ctx context.Context, m *Message[T]) error {
		return outcomeOf(h(ctx, []*Message[T]{m}), 0, 1)
	})
	r.batchSize = size
	r.runBatch = func(ctx context.Context, batch []*Delivery) error {
		messages := make([]*Message[T], len(batch))
		for i, d := range batch {
			messages[i] = &d.call.(*typedCall[T]).message
		}
		return h(ctx, messages)
	}
	d.add(t.Name, r)
}

func outcomeOf(err error, i, size int) error {
	outcomes, ok := errors.AsType[Outcomes](err)
	switch {
	case !ok:
		return err
	case len(outcomes) != size:
		return fmt.Errorf("the batch handler returned %d outcomes for %d messages", len(outcomes), size)
	}
	return outcomes[i]
}

// A batch takes each delivery down its middleware in turn. At the bottom of
// one it starts on the next, so that all are inside theirs for the one call.
type batch struct {
	waiting []*Delivery
	joined  []*Delivery
	ctx     context.Context // of the first to join
	err     error
	called  bool
}

// advance runs the waiting deliveries, then the handler.
func (b *batch) advance() {
	for len(b.waiting) > 0 {
		d := b.waiting[0]
		b.waiting = b.waiting[1:]
		d.batch = b
		d.execute()
	}
	if !b.called && len(b.joined) > 0 {
		b.called = true
		first := b.joined[0]
		b.err = first.guard(func() error { return first.route.runBatch(b.ctx, b.joined) })
	}
}

func (b *batch) join(ctx context.Context, d *Delivery) error {
	d.batch = nil // middleware that calls next again gets a batch of one
	i := len(b.joined)
	if i == 0 {
		b.ctx = ctx
	}
	b.joined = append(b.joined, d)
	b.advance()
	return outcomeOf(b.err, i, len(b.joined))
}
