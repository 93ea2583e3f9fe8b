package transport

import (
	"context"
	"log/slog"
	"time"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/internal/telemetry"
)

// An Event is something that happened to one message. See broker.Options.Observe.
type Event struct {
	Kind    EventKind
	Channel string
	// Subscription is empty for [EventPublished].
	Subscription string
	Envelope     envelope.Envelope
	// Attempt counts the retries so far, with the one that [EventRetried] announces.
	Attempt int
	// Delay is how long that retry waits.
	Delay time.Duration
	// Err is why the message was retried, parked or dropped.
	Err error
}

// EventKind says what happened. Later releases may add kinds.
type EventKind string

// The kinds of event.
const (
	// EventPublished is a published or emitted message, confirmed or spooled.
	EventPublished EventKind = "published"
	// EventHandled is a handler's success, with its outputs confirmed.
	EventHandled EventKind = "handled"
	// EventRetried is a failure that will be tried again.
	EventRetried EventKind = "retried"
	// EventParked is a failure that is now in the parking lot.
	EventParked EventKind = "parked"
	// EventDropped is a failure of a request, or on an at-most-once subscription.
	EventDropped EventKind = "dropped"
	// EventExpired is a message that came after its deadline, and did not run.
	EventExpired EventKind = "expired"
)

// record counts, logs and reports an event of the delivery.
func (d *delivery) record(e Event) {
	s := d.session.sub
	switch e.Kind {
	case EventHandled:
		s.handled.Add(1)
	case EventRetried:
		s.retried.Add(1)
		d.log(slog.LevelWarn, "message failed and will be retried", slog.Any("error", e.Err), slog.Duration("delay", e.Delay))
	case EventParked:
		s.parked.Add(1)
		d.log(slog.LevelError, "message parked", slog.Any("error", e.Err), slog.String("parking", s.Lent.Parking))
	case EventDropped:
		s.dropped.Add(1)
		d.log(slog.LevelWarn, "message failed and is not retried", slog.Any("error", e.Err))
	case EventExpired:
		s.expired.Add(1)
		d.log(slog.LevelDebug, "message expired before it ran")
	}
	if observer := s.yard.observer; observer != nil {
		e.Channel, e.Subscription, e.Envelope, e.Attempt = s.channel.Name, s.name, d.info.Envelope, d.info.Attempt
		observer(e)
	}
}

func (d *delivery) log(level slog.Level, message string, attrs ...slog.Attr) {
	e := &d.info.Envelope
	attrs = append(attrs, slog.String("id", e.ID), slog.String("topic", e.Topic), slog.Int("attempt", d.info.Attempt))
	if id := telemetry.TraceID(e); id != "" {
		attrs = append(attrs, slog.String("trace_id", id))
	}
	d.session.sub.log.LogAttrs(context.Background(), level, message, attrs...)
}
