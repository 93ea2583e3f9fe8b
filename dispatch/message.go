package dispatch

import (
	"context"
	"sync"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/internal/ids"
)

// A Message is a [Delivery] with its body decoded.
type Message[T any] struct {
	*Delivery
	Body T
}

// A Delivery is one run of one message. Its Headers and Body are shared with
// the copy that a retry sends, so they must not be changed.
type Delivery struct {
	envelope.Envelope
	// Subscription is the name of the subscription that it came by.
	Subscription string
	// Attempt counts the retries so far: 0 on the first run.
	Attempt int
	// Retained marks a message that an MQTT broker kept for new subscribers,
	// and sends again on each connect.
	Retained bool

	run
	mu      sync.Mutex
	outputs []envelope.Output
	finally []func(context.Context, error) error
}

// Emit queues messages for a channel. They leave only if the handler returns
// nil, and this message is acked only once they are confirmed.
//
// Each inherits the correlation id and names this message as its cause. Unless
// it has a chosen ID, it gets one derived from this message and its place among
// the outputs, so that a repeat is recognisable downstream.
func (d *Delivery) Emit(channel string, messages ...envelope.Envelope) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, e := range messages {
		id := ids.Output(d.Subscription, d.Type, d.CorrelationID, d.ID, len(d.outputs))
		d.outputs = append(d.outputs, envelope.Output{Channel: channel, Envelope: envelope.Consequence(e, d.Envelope, id)})
	}
}

// TakeOutputs removes what d has emitted and returns it, for a handler kind that
// stores outputs before they leave. Emitting one again keeps its id. The error
// says why one of them could never be sent, such as an unknown channel.
func TakeOutputs(d *Delivery) ([]envelope.Output, error) {
	outputs := d.takeOutputs()
	return outputs, d.job.delivery.Check(outputs)
}

func (d *Delivery) takeOutputs() []envelope.Output {
	d.mu.Lock()
	defer d.mu.Unlock()
	outputs := d.outputs
	d.outputs = nil
	return outputs
}

// SendOutputs sends outputs as they are, at once and whatever the handler goes on to
// return, and waits for their confirms. It is for a handler kind that finds
// stored outputs still pending; handlers use [Delivery.Emit].
func SendOutputs(ctx context.Context, d *Delivery, outputs ...envelope.Output) error {
	return d.job.delivery.Send(ctx, outputs).Wait(ctx)
}

// Finally arranges for f to run after the handler and all middleware have
// returned and the outputs are confirmed, and before the message is acked or
// retried: the place to record "done". err is the result so far. If that is nil,
// an error from f takes its place. The last added runs first. ctx has no
// time-out, and ends only if a shutdown gives up waiting.
func (d *Delivery) Finally(f func(ctx context.Context, err error) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.finally = append(d.finally, f)
}
