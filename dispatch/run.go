package dispatch

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/internal/seam"
)

// run is the dispatcher's side of a [Delivery].
type run struct {
	job       *job
	route     *route
	turn      *turn
	batch     *batch
	call      call
	decodeErr error

	ctx     runContext
	traced  context.Context // ctx with the run's span
	endSpan func(error)

	err     error
	expired bool
	reply   *envelope.Envelope
}

// decode makes the Delivery for j's next run.
func (j *job) decode() *Delivery {
	info := j.delivery.Info()
	d := &Delivery{
		Envelope: info.Envelope, Subscription: j.sink.sub.Name, Attempt: info.Attempt, Retained: info.Retained,
		run: run{job: j, route: j.route},
	}
	switch {
	case j.route != nil:
		err := d.guard(func() (err error) {
			d.call, err = j.route.decode(d)
			return err
		})
		if err != nil {
			d.decodeErr = coded{err, CodeBadRequest}
		}
		// Logs, retries and the parking lot go by the identity in the body too.
		info.Envelope.ID, info.Envelope.CorrelationID = d.ID, d.CorrelationID
	case d.Type == "":
		d.decodeErr = coded{errors.New("the message has no type; publish it with one, or set type: on the subscription"), CodeUnknownType}
	default:
		d.decodeErr = coded{fmt.Errorf("no handler for the type %.200q", d.Type), CodeUnknownType}
	}
	return d
}

// execute takes the message through the middleware to its handler.
func (d *Delivery) execute() {
	s := d.job.sink
	ctx := context.Context(&d.ctx)
	d.traced = ctx
	timeout := d.turn.start.Add(s.sub.Timeout)
	d.ctx.d, d.ctx.deadline = d, timeout
	defer d.ctx.end()
	if !d.Deadline.IsZero() {
		if d.expired = !time.Now().Before(d.Deadline); d.expired {
			return
		}
		if d.Deadline.Before(timeout) {
			d.ctx.deadline = d.Deadline
		}
	}
	if s.sub.Trace != nil {
		ctx, d.endSpan = s.sub.Trace(ctx, d.job.delivery.Info())
		d.traced = ctx
	}
	d.err = d.guard(func() error { return s.d.current().chain(ctx, d) })
	if d.err != nil && !time.Now().Before(timeout) {
		d.err = fmt.Errorf("timed out after %s: %w", s.sub.Timeout, d.err)
	}
}

// reachHandler is the end of the middleware chain.
func reachHandler(ctx context.Context, d *Delivery) error {
	if d.decodeErr != nil {
		return d.decodeErr
	}
	if d.batch != nil {
		return d.batch.join(ctx, d)
	}
	// Middleware may call again after a failure, whose outputs must not leave.
	before := len(d.outputs)
	err := d.guard(func() error { return d.call.invoke(ctx) })
	if err != nil {
		d.mu.Lock()
		d.outputs = d.outputs[:min(before, len(d.outputs))]
		d.mu.Unlock()
	}
	return err
}

// guard turns a panic in the user's code into an error.
func (d *Delivery) guard(f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = coded{fmt.Errorf("panic: %v", p), CodePanic}
			d.job.sink.sub.Logger.Error("handler panicked",
				"subscription", d.Subscription, "id", d.ID, "error", err, "stack", string(debug.Stack()))
		}
	}()
	return f()
}

// settle confirms the outputs, lets handler kinds record the result, and then
// settles the message. It returns how long to wait before another run, if any.
func (d *Delivery) settle(sent seam.Pending) time.Duration {
	s := d.job.sink
	if sent != nil {
		d.err = sent.Wait(s.ctx)
	}
	if d.finally != nil {
		ctx := valuesOf{Context: s.ctx, values: d.traced}
		for _, f := range slices.Backward(d.finally) {
			if err := d.guard(func() error { return f(ctx, d.err) }); d.err == nil {
				d.err = err
			}
		}
	}
	if d.endSpan != nil {
		d.endSpan(d.err)
	}
	if d.err != nil && s.ctx.Err() != nil {
		return 0 // cut short by a shutdown: it goes back, and spends no rung
	}
	return d.job.delivery.Settle(s.ctx, d.result())
}

func (d *Delivery) result() seam.Result {
	r := seam.Result{Err: d.err, Expired: d.expired}
	if d.err != nil {
		_, r.Park = errors.AsType[parked](d.err)
		_, r.Hold = errors.AsType[held](d.err)
	}
	// A foreign event may name a reply queue too. It has no deadline, and must
	// keep its ladder. A plain handler only overhears a request, and stays silent,
	// as does a dispatcher with no responder: its error would race the true reply.
	responds := d.route != nil && d.route.responds
	r.Request = d.ReplyTo != "" && (responds || !d.Deadline.IsZero())
	if r.Request && !d.expired && (responds || d.route == nil && d.job.sink.d.current().responds) {
		if r.Reply = d.reply; d.err != nil {
			r.Reply = errorReply(d.err)
		}
	}
	return r
}
