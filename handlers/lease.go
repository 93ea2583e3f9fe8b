package handlers

import (
	"bytes"
	"context"
	"errors"
	"time"
)

var errLeaseLost = errors.New("the claim on the message could not be renewed")

// A lease is a claim that this process holds.
type lease struct {
	*guard
	key Key

	// These belong to renew from keep until stop.
	entry   Entry
	expires time.Time

	cancel context.CancelCauseFunc // ends the handler's context
	timer  *time.Timer             // starts renew; a quick handler needs no goroutine
	quit   chan struct{}
	done   chan struct{}
}

// keep renews the lease until stop. The context ends if that fails.
func (l *lease) keep(ctx context.Context) context.Context {
	leased, cancel := context.WithCancelCause(ctx)
	l.cancel, l.quit, l.done = cancel, make(chan struct{}), make(chan struct{})
	// The claim must outlast the handler's time-out while outputs are confirmed.
	l.timer = time.AfterFunc(l.untilRenewal(), func() { l.renew(context.WithoutCancel(ctx)) })
	return leased
}

// untilRenewal is the time until a third of the lease has passed.
func (l *lease) untilRenewal() time.Duration { return time.Until(l.expires) - l.Lease*2/3 }

func (l *lease) renew(ctx context.Context) {
	defer close(l.done)
	for {
		// Give up a little early, so the handler is told before another can start.
		giveUp := l.expires.Add(-l.Lease / 10)
		err := l.extend(ctx, giveUp)
		pause := l.untilRenewal()
		if err != nil {
			if pause = min(l.Lease/20, time.Until(giveUp)); pause <= 0 || errors.Is(err, errLeaseLost) {
				l.cancel(errLeaseLost)
				return
			}
		}
		select {
		case <-time.After(pause):
		case <-l.quit:
			return
		}
	}
}

func (l *lease) extend(ctx context.Context, giveUp time.Time) error {
	ctx, cancel := context.WithDeadline(ctx, giveUp)
	defer cancel()
	asked := time.Now()
	entry, err := l.swapOwn(ctx, l.entry.Value, l.Lease)
	if err == nil {
		l.entry, l.expires = entry, asked.Add(l.Lease)
	}
	return err
}

// swapOwn replaces the claim if it is still this one.
func (l *lease) swapOwn(ctx context.Context, value []byte, ttl time.Duration) (Entry, error) {
	for old := l.entry; ; {
		entry, err := l.swap(ctx, l.key, old, value, ttl)
		if !errors.Is(err, ErrConflict) {
			return entry, err
		}
		// A renewal whose answer was lost leaves the same claim at a later revision.
		if old, err = l.get(ctx, l.key); err != nil {
			return Entry{}, err
		}
		if !bytes.Equal(old.Value, l.entry.Value) {
			return Entry{}, errLeaseLost
		}
	}
}

// stop ends the renewals and waits for one that is under way.
func (l *lease) stop() {
	if !l.timer.Stop() {
		close(l.quit)
		<-l.done
	}
	l.cancel(nil)
}

// release lets the next run start at once. If it fails, the lease runs out.
func (l *lease) release(ctx context.Context) {
	l.stop()
	_, _ = l.swapOwn(context.WithoutCancel(ctx), nil, 0)
}
