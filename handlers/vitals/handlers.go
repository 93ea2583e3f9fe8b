package vitals

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/switchyard/switchyard/dispatch"
	"github.com/switchyard/switchyard/handlers"
)

// Register adds the handlers of [Readings] and [Statuses] to d. It fails if the
// thresholds make no sense.
func Register(d *dispatch.Dispatcher, store handlers.Store, options Options) error {
	options, err := options.withDefaults()
	if err != nil {
		return err
	}
	j := judge{Options: options, store: store}
	dispatch.Handle(d, Readings, j.handleReading)
	dispatch.Handle(d, Statuses, handlers.Stateful(store, name, j.status))
	return nil
}

type judge struct {
	Options
	store handlers.Store
}

// handleReading wraps each message anew so as to learn its outcome: a stateful
// function may run several times, or not at all, and only the last run counts.
func (j judge) handleReading(ctx context.Context, m *dispatch.Message[Reading]) error {
	r := m.Body
	if m.CorrelationID != r.DeviceID {
		return fmt.Errorf("deviceId is %q, but the reading was sent as one of %.100q", r.DeviceID, m.CorrelationID)
	}
	if err := j.checkTime("ts", time.UnixMilli(r.TS)); err != nil {
		return err
	}
	var outcome Outcome
	if j.OnReading != nil {
		m.Finally(func(ctx context.Context, err error) error {
			if err == nil {
				j.OnReading(ctx, r, outcome)
			}
			return nil
		})
	}
	return handlers.Stateful(j.store, name, func(_ context.Context, m *dispatch.Message[Reading], s *State) error {
		outcome = j.reading(m, s)
		return nil
	}, handlers.Options{OnDuplicate: func(*dispatch.Delivery) { outcome = Duplicate }})(ctx, m)
}

func (j judge) reading(m *dispatch.Message[Reading], s *State) Outcome {
	r := m.Body
	if s.Latest != nil && r.TS < s.Latest.TS {
		return Stale
	}
	s.Latest = &r
	s.Readings++

	temperature := fmt.Sprintf("%g °C", r.TempC)
	j.alert(m.Delivery, s, r.TempC > j.FeverC, Alert{Kind: KindFever, Detail: temperature, TS: r.TS})
	j.alert(m.Delivery, s, r.TempC < j.LowC, Alert{Kind: KindLowTemperature, Detail: temperature, TS: r.TS})

	if r.Activity >= j.RestingBelow {
		s.RestingSince = 0
		j.alert(m.Delivery, s, false, Alert{Kind: KindInactivity, Detail: fmt.Sprintf("activity %g", r.Activity), TS: r.TS})
		return Accepted
	}
	s.RestingSince = cmp.Or(s.RestingSince, r.TS)
	rest := time.Duration(r.TS-s.RestingSince) * time.Millisecond
	j.alert(m.Delivery, s, rest >= j.InactiveAfter, Alert{Kind: KindInactivity, Detail: "at rest for " + rest.Round(time.Second).String(), TS: r.TS})
	return Accepted
}

func (j judge) status(_ context.Context, m *dispatch.Message[Status], s *State) error {
	if len(m.CorrelationID) > maxDeviceID {
		return fmt.Errorf("deviceId has %d bytes, and may have %d", len(m.CorrelationID), maxDeviceID)
	}
	if err := j.checkTime("the status", m.Time); err != nil {
		return err
	}
	// Two workers can finish a collar's statuses in either order.
	if m.Body == "" || m.Time.UnixNano() < s.StatusNanos {
		return nil
	}
	s.Status, s.StatusNanos = m.Body, m.Time.UnixNano()
	j.alert(m.Delivery, s, m.Body == Offline, Alert{Kind: KindOffline, Detail: "the collar is " + string(m.Body), TS: m.Time.UnixMilli()})
	return nil
}

func (j judge) checkTime(what string, t time.Time) error {
	if time.Until(t) > j.MaxAhead {
		return fmt.Errorf("%s is more than %s in the future (%s); check the sender's clock", what, j.MaxAhead, t.UTC().Format(time.RFC3339))
	}
	return nil
}

// alert completes and emits a, if it is news that its condition holds or does not.
func (j judge) alert(cause *dispatch.Delivery, s *State, holds bool, a Alert) {
	if a.Change = s.set(a.Kind, holds); a.Change == "" {
		return
	}
	a.DeviceID = cause.CorrelationID
	a.ID = fmt.Sprintf("%s:%s:%s:%s", a.DeviceID, a.Kind, a.Change, cause.ID)
	cause.Emit(j.Channel, Alerts.New(a))
}
