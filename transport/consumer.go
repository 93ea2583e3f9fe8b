package transport

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/switchyard/switchyard/internal/seam"
	"github.com/switchyard/switchyard/transport/driver"
)

// A Consumer is a subscription being consumed. It survives reconnects, and
// runs until Stop or until the broker is closed.
type Consumer struct {
	sub   *subscription
	sink  seam.Sink
	feeds []*feed

	intake     context.Context // ends first: nothing more is received
	stopIntake context.CancelFunc
	life       context.Context // ends last: acks are flushed and receivers closed
	endLife    context.CancelFunc
	patience   context.Context // ends when a Stop gives up on being polite
	giveUp     context.CancelFunc
	goroutines sync.WaitGroup

	// stuck counts the messages that can be neither finished nor moved.
	stuckMu sync.Mutex
	stuck   int
	trouble trouble
	overdue trouble

	suspects suspects

	stopping atomic.Bool
	stopped  atomic.Bool // no handler starts any more
	done     chan struct{}
	err      error
}

// Subscribe starts consuming a subscription into the sink that attach makes.
func (y *Yard) Subscribe(ctx context.Context, name string, attach func(seam.Subscription) seam.Sink) (*Consumer, error) {
	s, err := y.subscription(name)
	if err != nil {
		return nil, err
	}
	c := &Consumer{sub: s, done: make(chan struct{})}
	c.intake, c.stopIntake = context.WithCancel(context.Background())
	c.life, c.endLife = context.WithCancel(context.Background())
	c.patience, c.giveUp = context.WithCancel(context.Background())
	c.addFeed(s.channel.link, driver.Queue{Subscription: s.Own})
	if s.failures != nil && s.Lent != s.Own {
		c.addFeed(s.failures, s.queue(driver.Work))
	}
	if s.keepsSuspects() {
		c.addFeed(s.failures, s.queue(driver.Suspects))
	}
	if err := c.start(attach); err != nil {
		return nil, fmt.Errorf("subscription %q: %w", name, err)
	}
	ctx, cancel := bounded(ctx, setupTimeout)
	defer cancel()
	for _, f := range c.feeds {
		if err := f.awaitFirst(ctx); err != nil {
			_ = c.Stop(ctx) // the first error is the one to report
			<-c.done
			return nil, fmt.Errorf("subscription %q: %w", name, err)
		}
	}
	return c, nil
}

func (c *Consumer) start(attach func(seam.Subscription) seam.Sink) error {
	s := c.sub
	s.yard.mu.Lock()
	defer s.yard.mu.Unlock()
	if s.yard.closing {
		return ErrClosed
	}
	if s.consumer.Load() != nil {
		return errors.New("it is already being consumed; raise concurrency, or stop it first")
	}
	process := s.yard.plan.Telemetry.Process(s.channel.link.Driver.Name(), s.channel.Name, s.name)
	c.sink = attach(seam.Subscription{
		Name: s.name, Concurrency: s.Concurrency, Timeout: s.Timeout, Ordered: s.Ordered, Logger: s.yard.plan.Logger,
		Trace: func(ctx context.Context, info *seam.Info) (context.Context, func(error)) {
			return process.StartProcess(ctx, &info.Envelope, info.Attempt)
		},
	})
	for _, f := range c.feeds {
		c.goroutines.Go(f.run)
	}
	c.goroutines.Go(c.watchHandlers)
	s.consumer.Store(c)
	return nil
}

// watchHandlers reports handlers that ignore their time-out, which Go cannot end.
func (c *Consumer) watchHandlers() {
	for sleep(c.life, 5*time.Second) {
		var err error
		if n := c.sink.Overdue(); n > 0 {
			err = fmt.Errorf("%d handlers run on past the time-out of %s; make them return when their context ends", n, c.sub.Timeout)
		}
		c.overdue.set(c.sub.log, "handling", err)
	}
}

// stick counts one more message as stuck, until release is called.
func (c *Consumer) stick() (release func()) {
	c.stuckMu.Lock()
	defer c.stuckMu.Unlock()
	c.stuck++
	return func() {
		c.stuckMu.Lock()
		defer c.stuckMu.Unlock()
		if c.stuck--; c.stuck == 0 {
			c.trouble.set(c.sub.log, "work", nil)
		}
	}
}

// blame gives the reason why messages are stuck, if any still are.
func (c *Consumer) blame(err error) {
	c.stuckMu.Lock()
	defer c.stuckMu.Unlock()
	if c.stuck > 0 {
		c.trouble.set(c.sub.log, "work", err)
	}
}

// Stop stops taking messages, lets running handlers finish with a live context,
// flushes their outputs and acks, and gives the rest back unrun. If ctx ends
// first, handlers are cancelled and their messages go back too. With no
// deadline on ctx it waits for the subscription's timeout and 10 s more.
// Afterwards the subscription can be consumed again. Calling Stop from one of
// its own handlers waits for that handler; use a goroutine.
func (c *Consumer) Stop(ctx context.Context) error { return c.stop(ctx, nil) }

func (c *Consumer) stop(ctx context.Context, why error) error {
	ctx, cancel := bounded(ctx, c.sub.Timeout+flushTimeout)
	defer cancel()
	if c.stopping.CompareAndSwap(false, true) {
		go c.drain(why)
	}
	select {
	case <-c.done:
	case <-ctx.Done():
		c.giveUp()
		// Nothing waits for the network any more, so this takes a moment. A
		// driver's write that is blocked must not hold the caller, though.
		select {
		case <-c.done:
		case <-time.After(100 * time.Millisecond):
			return fmt.Errorf("stopping subscription %q: %w", c.sub.name, ctx.Err())
		}
	}
	if errors.Is(c.err, errCutShort) {
		return errors.Join(c.err, ctx.Err())
	}
	return nil
}

var errCutShort = errors.New("the stop ran out of time, so unfinished messages will come again")

func (c *Consumer) drain(why error) {
	c.stopIntake()
	for _, f := range c.feeds {
		f.finishVolatile()
	}
	c.sink.Stop()
	c.stopped.Store(true)
	if c.err = why; c.sink.Wait(c.patience) != nil {
		c.err = fmt.Errorf("subscription %q: %w", c.sub.name, errCutShort)
	}
	c.endLife()
	c.goroutines.Wait()
	c.giveUp()
	c.sub.consumer.Store(nil)
	c.sub.log.Info("stopped")
	close(c.done)
}

// Done is closed when the consumer has stopped.
func (c *Consumer) Done() <-chan struct{} { return c.done }

// Err is nil while the consumer runs and after a clean Stop, [ErrClosed] if
// closing the broker stopped it, and otherwise says that the stop was cut short.
// A fault never ends a consumer: it keeps trying, and shows in [Health].
func (c *Consumer) Err() error {
	select {
	case <-c.done:
		return c.err
	default:
		return nil
	}
}
