package transport

import (
	"context"
	"fmt"
	"slices"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/internal/ids"
	"github.com/switchyard/switchyard/internal/plan"
	"github.com/switchyard/switchyard/internal/telemetry"
	"github.com/switchyard/switchyard/transport/driver"
)

// A channel turns envelopes into what its broker carries, and back.
type channel struct {
	*plan.Channel
	yard      *Yard
	link      *link
	outbox    *outbox
	caller    *caller
	telemetry *telemetry.Operation
}

func (y *Yard) newChannel(p *plan.Channel) *channel {
	l := y.links[p.Transport.Name]
	c := &channel{Channel: p, yard: y, link: l, telemetry: y.plan.Telemetry.Send(l.Driver.Name(), p.Name)}
	c.outbox = y.newOutbox(outboxConfig{
		link: l, log: l.Logger.With("channel", p.Name), size: p.Window, open: senderTo(driver.Target{Channel: &p.Channel}),
		once: p.AtMostOnce, routed: c.routed, dropUnroutable: !p.FailUnroutable,
	})
	c.caller = newCaller(c)
	return c
}

// routed reports whether one of the subscriptions that we declare takes topic.
func (c *channel) routed(topic string) bool {
	if c.link.passive || c.Existing { // another's exchange may route by other rules
		return false
	}
	return slices.ContainsFunc(c.link.topology.Load().Subscriptions, func(s *driver.Subscription) bool {
		return s.Channel == &c.Channel.Channel && !s.Existing && matchesAny(s.Topics, topic)
	})
}

func matchesAny(patterns []string, topic string) bool {
	return slices.ContainsFunc(patterns, func(p string) bool { return envelope.Match(p, topic) })
}

// Publish sends messages in order and waits for their outcomes.
func (y *Yard) Publish(ctx context.Context, channel string, messages []envelope.Envelope) error {
	return y.publish(ctx, channel, messages).conclude(ctx)
}

// PublishAsync returns once messages have their places in the channel's window.
func (y *Yard) PublishAsync(ctx context.Context, channel string, messages []envelope.Envelope) *Receipt {
	r := y.publish(ctx, channel, messages)
	if r.end != nil {
		go func() { _ = r.conclude(context.Background()) }() // Close resolves every receipt
	}
	return r
}

func (y *Yard) publish(ctx context.Context, name string, messages []envelope.Envelope) *Receipt {
	c, err := y.channel(name)
	if err != nil {
		r := newReceipt(nil, name, len(messages))
		for i := range r.entries {
			r.entries[i].id, r.entries[i].err = messages[i].ID, because(ErrNotSent, err)
		}
		return r
	}
	r := c.prepare(ctx, messages)
	c.outbox.admit(ctx, r)
	return r
}

// prepare makes the entries for messages. One that can never be sent has its error.
func (c *channel) prepare(ctx context.Context, messages []envelope.Envelope) *Receipt {
	r := newReceipt(c.outbox, c.Name, len(messages))
	if len(messages) == 0 {
		return r
	}
	for i := range messages {
		e := &r.entries[i]
		e.msg.Envelope = messages[i]
		stamp(&e.msg.Envelope)
		e.id = e.msg.ID
	}
	ctx, r.end = c.telemetry.StartSend(ctx, &r.entries[0].msg.Envelope, len(messages))
	for i := range r.entries {
		e := &r.entries[i]
		telemetry.Inject(ctx, &e.msg.Envelope)
		if c.framed() && (c.outbox.spooler != nil || c.yard.observer != nil) {
			e.unframed = new(e.msg.Envelope)
		}
		if err := c.encode(&e.msg.Envelope); err != nil {
			e.err = because(ErrNotSent, err)
		}
	}
	if c.yard.observer != nil {
		r.end = c.observed(r, r.end)
	}
	return r
}

func (c *channel) observed(r *Receipt, end func(error)) func(error) {
	return func(err error) {
		if end != nil {
			end(err)
		}
		for i := range r.entries {
			if e := &r.entries[i]; e.err == nil {
				c.yard.observer(Event{Kind: EventPublished, Channel: c.Name, Envelope: e.envelope()})
			}
		}
	}
}

func (e *entry) envelope() envelope.Envelope {
	if e.unframed != nil {
		return *e.unframed
	}
	return e.msg.Envelope
}

func stamp(e *envelope.Envelope) {
	if e.ID == "" {
		e.ID = ids.New()
	}
	if e.Time.IsZero() {
		e.Time = ids.Now()
	}
}

// framed reports whether the format, and not the driver, carries the fields.
func (c *channel) framed() bool { return c.Format != envelope.FormatEnvelope || !c.link.caps.Headers }

// encode checks e and puts it in the channel's format.
func (c *channel) encode(e *envelope.Envelope) error {
	if err := c.check(e); err != nil {
		return err
	}
	return c.link.frame(e, c.Format, c.framed())
}

func (l *link) frame(e *envelope.Envelope, format envelope.Format, framed bool) error {
	if framed {
		payload, err := format.Marshal(*e)
		if err != nil {
			return because(ErrInvalid, err)
		}
		*e = envelope.Envelope{Topic: e.Topic, Body: payload}
	}
	if limit := l.caps.MaxBody; limit > 0 && len(e.Body) > limit {
		return because(ErrInvalid, fmt.Errorf("it is %d bytes on the wire, and transport %q takes %d", len(e.Body), l.Name, limit))
	}
	return nil
}

// decode undoes the channel's format. A payload in another one is left as it is.
func (c *channel) decode(e *envelope.Envelope) error {
	// With raw, whatever properties a foreign publisher did set are kept.
	if !c.framed() || c.Format == envelope.FormatRaw {
		return nil
	}
	decoded, err := c.Format.Unmarshal(e.Body)
	if err != nil {
		return fmt.Errorf("the payload is not in the channel's format: %s: %w; set format: raw on channel %q if its publishers send bare bodies", c.Format, err, c.Name)
	}
	decoded.Topic = e.Topic
	*e = decoded
	return nil
}
