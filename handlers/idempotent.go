package handlers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/switchyard/switchyard/dispatch"
)

// Idempotent runs h unless the message's id is done.
//
// It claims the id first, under a lease that it renews, so a copy that reaches
// another instance waits. If the lease cannot be renewed, h's context ends. A
// failure releases the claim. The id is done only after h has returned nil and
// its outputs are confirmed, so a crash just before that runs h again: where that
// is too much, hand m.ID to the outside system as its idempotency key.
//
// It panics if name is empty or longer than 200 bytes.
func Idempotent[T any](store Store, name string, h func(ctx context.Context, m *dispatch.Message[T]) error, opts ...Options) dispatch.Handler[T] {
	g := newGuard(store, name, opts)
	space := claimSpace(name)
	return func(ctx context.Context, m *dispatch.Message[T]) error {
		start := time.Now()
		scope, err := g.scope(m.Delivery)
		if err != nil {
			return err
		}
		l, err := g.claim(ctx, m.Delivery, Key{Space: space, ID: scope})
		if l == nil {
			return err
		}
		leased := l.keep(ctx)
		finished := false
		// Released here and not in Finally, as middleware may call again at once.
		defer func() {
			if !finished {
				l.release(ctx)
			}
		}()
		outputs, err := g.collect(m.Delivery, func() error {
			return g.call(ctx, start, func() error { return h(leased, m) })
		})
		if err != nil {
			if errors.Is(context.Cause(leased), errLeaseLost) {
				return dispatch.Hold(fmt.Errorf("handler %q: %w: %w", name, errLeaseLost, err))
			}
			return err
		}
		finished = true
		emit(m.Delivery, outputs)
		m.Finally(func(ctx context.Context, err error) error {
			if err != nil {
				l.release(ctx)
				return nil
			}
			defer l.stop()
			return g.insist(ctx, m.Delivery, func() error { return g.put(ctx, l.key, doneMark, g.Window) })
		})
		return nil
	}
}

// claim takes the lease on key. It returns neither lease nor error if d is done.
func (g *guard) claim(ctx context.Context, d *dispatch.Delivery, key Key) (*lease, error) {
	// Most claims end within moments. A longer wait gives the worker back.
	const firstPause, lastPause = 4 * time.Millisecond, 128 * time.Millisecond
	value := newClaim()
	for pause := firstPause; ; pause *= 2 {
		asked := time.Now()
		entry, err := g.swap(ctx, key, Entry{}, value, g.Lease)
		if errors.Is(err, ErrConflict) {
			entry, err = g.get(ctx, key)
		}
		if err != nil {
			return nil, err
		}
		// Also after a conflict: a client that lost an answer may have sent the claim twice.
		if bytes.Equal(entry.Value, value) {
			if time.Since(asked) > g.Lease/2 {
				_, _ = g.swap(ctx, key, entry, nil, 0) // or else it expires
				return nil, dispatch.Hold(fmt.Errorf("handler %q: the store took over half of the %s lease to grant it", g.name, g.Lease))
			}
			return &lease{guard: g, key: key, entry: entry, expires: asked.Add(g.Lease)}, nil
		}
		if done, err := g.isDone(entry); err != nil {
			return nil, err
		} else if done {
			g.OnDuplicate(d)
			return nil, nil
		}
		if pause == firstPause {
			g.OnConflict(d)
		}
		if pause > lastPause || !sleep(ctx, pause) {
			return nil, dispatch.Hold(fmt.Errorf("handler %q: waiting for another run of message %.100q to finish, or its lease to end", g.name, d.ID))
		}
	}
}
