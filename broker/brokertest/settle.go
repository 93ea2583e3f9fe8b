package brokertest

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/switchyard/switchyard/transport"
)

// Settle waits until nothing is left to happen: each message of a running
// subscription is handled or parked, as is all that it led to. What waits for a
// subscription that nobody consumes stays there. Goroutines that a handler
// leaves behind are not waited for.
//
// It fails the test if the cascade does not end, or if it stands still for
// longer than the configuration's delays and time-outs explain.
func (k *Kit) Settle() {
	k.t.Helper()
	patience := k.patience()
	first := k.network.finished.Load()
	last, lastAt := first, time.Now()
	for {
		// A message is finished only after what it led to is queued. So if the
		// count stands while every queue is found empty, none slipped between them.
		now := k.network.finished.Load()
		publishing := slices.ContainsFunc(k.broker.Health().Channels, func(c transport.ChannelHealth) bool { return c.InFlight > 0 })
		if !publishing && k.network.idle() && now == k.network.finished.Load() {
			released, err := k.network.faults.release()
			if err != nil {
				k.t.Fatalf("brokertest: delivering what was held back: %v", err)
			}
			if !released {
				return
			}
			continue
		}
		if now != last {
			last, lastAt = now, time.Now()
		}
		if now-first > int64(k.options.MaxDeliveries) {
			k.t.Fatalf("brokertest: the cascade goes on after %d deliveries; if no handlers feed each other, raise MaxDeliveries%s", k.options.MaxDeliveries, k.describe())
		}
		if time.Since(lastAt) > patience {
			k.t.Fatalf("brokertest: no message has been finished for %s%s", patience, k.describe())
		}
		pause := time.Second
		if publishing {
			pause = time.Millisecond // nothing announces a confirm
		}
		select {
		case <-k.network.changed:
		case <-time.After(pause):
		}
	}
}

// patience is the longest that one message can rightly go without an ack.
func (k *Kit) patience() time.Duration {
	var longest time.Duration
	for _, s := range k.broker.Config().Subscriptions {
		var inPlace time.Duration
		for _, delay := range s.Retry {
			longest = max(longest, delay+s.Timeout)
			inPlace += delay + s.Timeout
		}
		if longest = max(longest, s.Timeout); s.Ordered {
			longest = max(longest, inPlace+s.Timeout)
		}
	}
	return longest + 10*time.Second
}

func (k *Kit) describe() string {
	var text strings.Builder
	for _, s := range k.broker.Health().Subscriptions {
		if s.State != transport.StateStopped {
			line := fmt.Sprintf("\n%s: %d handled, %d retried, %d in flight: %s", s.Name, s.Handled, s.Retried, s.InFlight, s.Problem)
			text.WriteString(strings.TrimSuffix(line, ": "))
		}
	}
	return text.String()
}
