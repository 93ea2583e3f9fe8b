package transport

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// registerMetrics offers the figures of [Health] as instruments. They are read
// when collected, so they cost a message nothing. Their attributes are names
// from the configuration.
func (y *Yard) registerMetrics() (metric.Registration, error) {
	meter := y.plan.Telemetry.Meter
	var all []metric.Observable
	var errs []error
	keep := func(instrument metric.Int64Observable, err error) metric.Int64Observable {
		all, errs = append(all, instrument), append(errs, err)
		return instrument
	}
	counter := func(name, unit, description string) metric.Int64Observable {
		return keep(meter.Int64ObservableCounter("switchyard."+name, metric.WithUnit(unit), metric.WithDescription(description)))
	}
	gauge := func(name, unit, description string) metric.Int64Observable {
		return keep(meter.Int64ObservableGauge("switchyard."+name, metric.WithUnit(unit), metric.WithDescription(description)))
	}
	var (
		up         = gauge("transport.up", "1", "1 while the transport is connected and not blocked.")
		reconnects = counter("transport.reconnects", "{connection}", "Connections made after the first.")
		inFlight   = gauge("window.usage", "{message}", "Messages sent and not yet confirmed.")
		window     = gauge("window.limit", "{message}", "The most unconfirmed messages.")
		unroutable = counter("unroutable.messages", "{message}", "Messages dropped since no subscription takes them.")
		spooled    = gauge("spool.messages", "{message}", "Messages in the spool.")
		spoolSize  = gauge("spool.size", "By", "Size of the messages in the spool.")
		retried    = counter("retried.messages", "{message}", "Failures that are tried again.")
		parked     = counter("parked.messages", "{message}", "Messages moved to the parking lot.")
		dropped    = counter("dropped.messages", "{message}", "Failures that are neither retried nor parked.")
		expired    = counter("expired.messages", "{message}", "Messages that came after their deadline.")
	)
	blocked, err := meter.Float64ObservableCounter("switchyard.transport.blocked.time", metric.WithUnit("s"),
		metric.WithDescription("Time for which the broker has blocked publishers."))
	if err := errors.Join(append(errs, err)...); err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		health := y.Health()
		for _, t := range health.Transports {
			at := metric.WithAttributes(attribute.String("switchyard.transport", t.Name))
			o.ObserveInt64(up, map[State]int64{StateUp: 1}[t.State], at)
			o.ObserveInt64(reconnects, int64(t.Reconnects), at)
			o.ObserveFloat64(blocked, t.BlockedTime.Seconds(), at)
		}
		for _, c := range health.Channels {
			at := metric.WithAttributes(attribute.String("messaging.destination.name", c.Name))
			o.ObserveInt64(inFlight, int64(c.InFlight), at)
			o.ObserveInt64(window, int64(c.Window), at)
			o.ObserveInt64(unroutable, int64(c.Unroutable), at)
			o.ObserveInt64(spooled, int64(c.Spooled+c.SpoolRefused), at)
			o.ObserveInt64(spoolSize, c.SpoolBytes, at)
		}
		for _, s := range health.Subscriptions {
			at := metric.WithAttributes(attribute.String("messaging.destination.name", s.Channel), attribute.String("messaging.destination.subscription.name", s.Name))
			o.ObserveInt64(retried, int64(s.Retried), at)
			o.ObserveInt64(parked, int64(s.Parked), at)
			o.ObserveInt64(dropped, int64(s.Dropped), at)
			o.ObserveInt64(expired, int64(s.Expired), at)
		}
		return nil
	}, append(all, blocked)...)
}
