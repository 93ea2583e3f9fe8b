package dispatch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/internal/seam"
)

// runContext is a handler's context, by which a request finds its handler. It
// acts as context.WithDeadline does, but has a timer only once someone waits on it.
type runContext struct {
	d        *Delivery
	deadline time.Time

	ended atomic.Bool
	once  sync.Once
	armed atomic.Pointer[timedContext]
}

type timedContext struct {
	context.Context
	cancel context.CancelFunc
}

func (c *runContext) parent() context.Context { return c.d.job.sink.ctx }

func (c *runContext) arm() context.Context {
	c.once.Do(func() {
		ctx, cancel := context.WithDeadline(c.parent(), c.deadline)
		if c.armed.Store(&timedContext{ctx, cancel}); c.ended.Load() {
			cancel()
		}
	})
	return c.armed.Load().Context
}

func (c *runContext) end() {
	c.ended.Store(true)
	if timed := c.armed.Load(); timed != nil {
		timed.cancel()
	}
}

func (c *runContext) Deadline() (time.Time, bool) { return c.deadline, true }
func (c *runContext) Done() <-chan struct{}       { return c.arm().Done() }

func (c *runContext) Err() error {
	if c.armed.Load() == nil && !c.ended.Load() && c.parent().Err() == nil && time.Now().Before(c.deadline) {
		return nil
	}
	return c.arm().Err()
}

func (c *runContext) Value(key any) any {
	if key == (seam.RunKey{}) {
		return c
	}
	if timed := c.armed.Load(); timed != nil {
		return timed.Value(key) // lets a derived context attach without a goroutine
	}
	return c.parent().Value(key)
}

func (c *runContext) Cause() envelope.Envelope { return c.d.Envelope }

func (c *runContext) Lend() string {
	if outer := c.d.Headers[seam.LanesHeader]; outer != "" {
		return outer + "," + c.d.turn.lend()
	}
	return c.d.turn.lend()
}

// valuesOf lasts as long as one context and has the values of another.
type valuesOf struct {
	context.Context
	values context.Context
}

func (c valuesOf) Value(key any) any {
	if own := c.Context.Value(key); own != nil {
		return own // lets a derived context attach without a goroutine
	}
	return c.values.Value(key)
}
