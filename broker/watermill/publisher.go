package watermill

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/internal/metadata"
	"github.com/switchyard/switchyard/internal/telemetry"
	"github.com/switchyard/switchyard/transport"
)

// A Publisher is a [message.Publisher] on a broker. It is safe for concurrent use.
type Publisher struct {
	routes routes

	mu     sync.RWMutex // each Publish holds it for reading
	closed bool
}

var _ message.Publisher = (*Publisher)(nil)

// NewPublisher returns a Publisher on b, which the caller goes on owning.
func NewPublisher(b *broker.Broker, options Options) (*Publisher, error) {
	r, err := newRoutes(b, options)
	if err != nil {
		return nil, fmt.Errorf("making a Watermill publisher: %w", err)
	}
	return &Publisher{routes: r}, nil
}

// Publish sends messages in order and waits once for all, as Broker.Publish
// does; its error holds that one's [*transport.PublishError].
//
// Each message carries the trace of its context. The first one's context also
// ends the wait, unless it has ended already, as that of an acked message has.
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	if err := p.publish(topic, messages); err != nil {
		return fmt.Errorf("publishing to the Watermill topic %q: %w", topic, err)
	}
	return nil
}

func (p *Publisher) publish(name string, messages []*message.Message) error {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.closed {
		return transport.ErrClosed
	}
	channel, topic, err := p.routes.route(name)
	if err != nil || len(messages) == 0 {
		return err
	}
	envelopes := make([]envelope.Envelope, len(messages))
	for i, m := range messages {
		envelopes[i] = p.envelope(m)
		envelopes[i].Topic = cmp.Or(topic, envelopes[i].Topic)
	}
	ctx := messages[0].Context()
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(p.routes.PublishTimeout, 30*time.Second))
	defer cancel()
	return p.routes.broker.Publish(ctx, channel, envelopes...)
}

func (p *Publisher) envelope(m *message.Message) envelope.Envelope {
	e := p.routes.mapping.Decode(m.UUID, m.Metadata, m.Payload)
	// Handlers pass on the metadata that they got. What made that message a
	// request must not make one of this.
	if e.ReplyTo != "" {
		e.ReplyTo, e.Deadline = "", time.Time{}
	}
	maps.DeleteFunc(e.Headers, func(name, _ string) bool { return metadata.Internal(name) })
	telemetry.Inject(m.Context(), &e)
	return e
}

// Close waits for the calls of Publish in progress, and makes later ones fail
// with [transport.ErrClosed]. The broker stays open.
func (p *Publisher) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	return nil
}
