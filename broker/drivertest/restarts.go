package drivertest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/dispatch"
)

// crashLoop plays a process's death by settling nothing from then on.
func crashLoop(r *rig, ordered bool) {
	r.need(r.caps.CountsDeliveries, "CountsDeliveries")
	r.subscription("work", broker.SubscriptionConfig{Concurrency: 1, Ordered: ordered})
	b := r.open()
	r.publish(b, note("killer", "t"), note("1", "t"), note("2", "t"))
	in := newInbox()
	settled := func() bool {
		h := b.Health().Subscriptions[0]
		return h.Parked >= 1 && h.Handled+h.Parked >= 3
	}
	for deaths := 0; !settled(); deaths++ {
		if deaths > 12 {
			r.Fatal("the message goes on killing the process")
		}
		var dead atomic.Bool
		process := r.handle(b, "work", func(ctx context.Context, m *message) error {
			if m.ID == "killer" {
				dead.Store(true)
			}
			if dead.Load() {
				return dispatch.Hold(errors.New("the process is dead"))
			}
			return in.accept(ctx, m)
		})
		r.eventually("the process dies or finishes", func() bool { return dead.Load() || settled() })
		r.must(process.Stop(r.ctx))
	}
	if _, parked := r.parked(b, "work", 1); parked[0].ID != "killer" || !strings.Contains(parked[0].Error, "kill") {
		r.Errorf("parked %q for %q", parked[0].ID, parked[0].Error)
	}
	got := []string{receive(r, in, "a neighbour").ID, receive(r, in, "a neighbour").ID}
	if !ordered {
		slices.Sort(got)
	}
	if !slices.Equal(got, []string{"1", "2"}) {
		r.Errorf("handled %q", got)
	}
}

// cleanRestarts finishes one message in each life, so that the counts of the rest rise as in a crash loop.
func cleanRestarts(r *rig) {
	r.need(r.caps.CountsDeliveries, "CountsDeliveries")
	r.subscription("work", broker.SubscriptionConfig{Ordered: true})
	b, in := r.open(), newInbox()
	messages, ids := numbered(12, 1)
	r.publish(b, messages...)
	for _, id := range ids[:len(ids)-1] {
		var runs atomic.Int64
		process := r.handle(b, "work", func(ctx context.Context, m *message) error {
			if runs.Add(1) > 1 {
				return dispatch.Hold(errors.New("the process is about to stop"))
			}
			return in.accept(ctx, m)
		})
		r.expect(in, id)
		r.eventually("the next has been delivered", func() bool { return runs.Load() > 1 })
		r.must(process.Stop(r.ctx))
	}
	if parked := b.Health().Subscriptions[0].Parked; parked > 0 {
		r.Errorf("%d messages were parked", parked)
	}
}
