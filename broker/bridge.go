package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/switchyard/switchyard/broker/internal/template"
	"github.com/switchyard/switchyard/dispatch"
	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/internal/seam"
	"github.com/switchyard/switchyard/transport"
)

type bridge struct {
	BridgeConfig
	match *template.Pattern
}

// newBridge also returns the key that its error is about.
func newBridge(c BridgeConfig) (b bridge, key string, err error) {
	b.BridgeConfig = c
	if b.match, err = template.Parse(c.Match); err != nil {
		return b, "match", err
	}
	if err = b.match.CheckTopic(c.Topic); err != nil {
		return b, "topic", err
	}
	if err = b.match.CheckText(c.Type); err != nil {
		return b, "type", err
	}
	return b, "correlation_id", b.match.CheckText(c.CorrelationID)
}

// StartBridges runs the configuration's bridges, and returns a consumer for each
// subscription that they read. A message is acked only once it is confirmed on
// its new channel, where it has the same id, time, headers and trace. One that
// no bridge matches is parked.
func (b *Broker) StartBridges(ctx context.Context) ([]*transport.Consumer, error) {
	config := b.Config()
	if len(config.Bridges) == 0 {
		return nil, errors.New("the configuration has no bridges")
	}
	bySubscription := map[string][]bridge{}
	for _, name := range names(config.Bridges) {
		one, _, _ := newBridge(config.Bridges[name]) // validated
		bySubscription[one.Subscription] = append(bySubscription[one.Subscription], one)
	}
	var consumers []*transport.Consumer
	for _, name := range names(bySubscription) {
		d := dispatch.New()
		dispatch.HandleOther(d, forward(bySubscription[name]))
		consumer, err := b.yard.Subscribe(ctx, name, func(s seam.Subscription) seam.Sink {
			s.Concurrency = 1 // keeps the order; confirms are still pipelined
			return d.Attach(s)
		})
		if err != nil {
			for _, started := range consumers {
				err = errors.Join(err, started.Stop(ctx))
			}
			return nil, err
		}
		consumers = append(consumers, consumer)
	}
	return consumers, nil
}

func forward(bridges []bridge) dispatch.Handler[[]byte] {
	return func(_ context.Context, m *dispatch.Message[[]byte]) error {
		matched := false
		for _, b := range bridges {
			if words, ok := b.match.Match(m.Topic); ok {
				m.Emit(b.To, b.rewrite(m.Envelope, words))
				matched = true
			}
		}
		if !matched {
			return dispatch.Park(fmt.Errorf("no bridge matches the topic %q; add one, or narrow the subscription's topics", m.Topic))
		}
		return nil
	}
}

func (b bridge) rewrite(e envelope.Envelope, words template.Words) envelope.Envelope {
	if e.ReplyTo != "" { // a reply address means nothing on another transport
		e.ReplyTo, e.Deadline = "", time.Time{}
		e.Headers = maps.Clone(e.Headers)
		delete(e.Headers, seam.LanesHeader)
	}
	if b.Topic != "" {
		e.Topic = words.Topic(b.Topic)
	}
	if b.Type != "" {
		e.Type = words.Text(b.Type)
	}
	if b.CorrelationID != "" {
		e.CorrelationID = words.Text(b.CorrelationID)
	}
	return e
}
