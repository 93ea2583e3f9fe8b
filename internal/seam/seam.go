// Package seam is where transport and dispatch meet without importing each
// other. The dispatcher owns lanes and workers and keeps a lane until its
// delivery is settled; the transport decides what settling means.
package seam

import (
	"context"
	"log/slog"
	"time"

	"github.com/switchyard/switchyard/envelope"
)

// Subscription is what a dispatcher needs to know of one.
type Subscription struct {
	Name        string
	Concurrency int
	Timeout     time.Duration
	// Ordered puts the messages that have no correlation id in one lane.
	Ordered bool
	Logger  *slog.Logger
	// Trace starts the span of one run. end may be nil.
	Trace func(ctx context.Context, info *Info) (_ context.Context, end func(error))
}

// A Sink runs the deliveries of one subscription.
type Sink interface {
	// Deliver queues deliveries in order, without blocking.
	Deliver(deliveries []Delivery)
	// Overdue counts the handlers that run on well past their time-out.
	Overdue() int
	// OnlyResponds reports whether it has a responder, and has had nothing but requests.
	OnlyResponds() bool
	// Stop forgets what has not started, and all that is delivered later.
	Stop()
	// Wait follows Stop, and returns when what had started is settled. If ctx
	// ends first it cancels the handlers, and returns ctx's error if there were any.
	Wait(ctx context.Context) error
}

// Info describes a delivery. It belongs to the dispatcher from Deliver on.
type Info struct {
	Envelope envelope.Envelope
	Attempt  int
	Retained bool
	// Alone asks that no other handler of the subscription runs meanwhile.
	Alone bool
}

// A Delivery is one received message.
type Delivery interface {
	Info() *Info
	// Gone is closed once the broker has taken the delivery back. It will come
	// again, so it is not started any more.
	Gone() <-chan struct{}
	// Check returns the error that Send would give before sending anything.
	Check(outputs []envelope.Output) error
	// Send queues outputs in order, all or none, and does not block.
	Send(ctx context.Context, outputs []envelope.Output) Pending
	// Settle makes the message's fate safe and acks it. It blocks only for a
	// result that is not [Result.Quick], or on an Alone delivery. If it returns
	// a wait above 0, nothing is settled, and the message runs again after it.
	Settle(ctx context.Context, result Result) (wait time.Duration)
}

// Pending is outputs on their way.
type Pending interface {
	Wait(ctx context.Context) error
}

// Result is how a run ended.
type Result struct {
	Err error
	// Park skips the ladder. Hold runs again in place and spends no rung.
	Park, Hold bool
	// Expired means that the message was past its deadline, and did not run.
	Expired bool
	// Request means that a caller waits, so that a failure is not retried.
	Request bool
	// Reply, if not nil, goes to the caller.
	Reply *envelope.Envelope
}

// Quick reports whether settling is only an ack.
func (r Result) Quick() bool { return r.Err == nil && r.Reply == nil }
