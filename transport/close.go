package transport

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// Close drains the subscriptions, flushes the channels and disconnects.
func (y *Yard) Close(ctx context.Context) error {
	y.mu.Lock()
	already := y.closing
	y.closing = true
	y.mu.Unlock()
	if already {
		select {
		case <-y.closed:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer close(y.closed)
	errs := y.stopConsumers(ctx)
	errs = append(errs, y.closeOutboxes(ctx))

	y.stopLinks()
	y.supervisors.Wait()
	closing, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	// Senders close politely first, if they can. One that is stuck in a write
	// returns when its connection closes.
	idle := make(chan struct{})
	go func() {
		y.senders.Wait()
		close(idle)
	}()
	select {
	case <-idle:
	case <-closing.Done():
	case <-time.After(closeTimeout):
	}
	for _, l := range slices.Concat(y.linksWhere(false), y.linksWhere(true)) {
		errs = append(errs, l.close(closing))
	}
	<-idle
	for _, l := range y.links {
		if l.spool != nil {
			errs = append(errs, l.spool.Close())
		}
	}
	if y.metrics != nil {
		errs = append(errs, y.metrics.Unregister())
	}
	return errors.Join(errs...)
}

// stopConsumers stops responders last, since the handlers that are finishing may yet ask them.
func (y *Yard) stopConsumers(ctx context.Context) []error {
	var first, last []*Consumer
	for _, s := range y.allSubscriptions() {
		switch c := s.consumer.Load(); {
		case c == nil:
		case c.sink.OnlyResponds():
			last = append(last, c)
		default:
			first = append(first, c)
		}
	}
	return append(stopAll(ctx, first), stopAll(ctx, last)...)
}

func stopAll(ctx context.Context, consumers []*Consumer) []error {
	errs := make([]error, len(consumers))
	var stopping sync.WaitGroup
	for i, c := range consumers {
		stopping.Go(func() { errs[i] = c.stop(ctx, ErrClosed) })
	}
	stopping.Wait()
	return errs
}

func (y *Yard) closeOutboxes(ctx context.Context) error {
	ctx, cancel := bounded(ctx, flushTimeout)
	defer cancel()
	y.mu.Lock()
	outboxes := y.outboxes
	y.mu.Unlock()
	// Publishers that go on regardless would keep a flush from ever ending.
	for _, o := range outboxes {
		o.refuseMore()
	}
	for _, o := range outboxes {
		o.flush(ctx)
	}
	y.mu.Lock()
	defer y.mu.Unlock()
	left := 0
	for _, o := range y.outboxes {
		left += o.close()
	}
	y.stopSending()
	if left > 0 {
		return fmt.Errorf("closed with %d messages unconfirmed: %w", left, ctx.Err())
	}
	return nil
}
