package brokertest_test

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/switchyard/switchyard/broker/brokertest"
	"github.com/switchyard/switchyard/dispatch"
	"github.com/switchyard/switchyard/handlers"
)

func TestRepeatsExposeAHandlerThatIsNotIdempotent(t *testing.T) {
	billing := func(h dispatch.Handler[Order]) func(*brokertest.Kit) {
		return func(k *brokertest.Kit) {
			k.Subscribe("billing", handling(Orders, h))
			messages, invoices := orders(40, 4)
			k.Publish("orders", messages...)
			brokertest.WantEmitted(k, "invoices", Invoices, invoices...)
		}
	}
	if said := shopVerdict(t, brokertest.Options{}, billing(bill)); said != "" {
		t.Errorf("with no switch on: %s", said)
	}
	for _, options := range []brokertest.Options{{Seed: 7, Duplicate: 0.3}, {Seed: 7, Redeliver: 0.3}} {
		if said := shopVerdict(t, options, billing(bill)); !strings.Contains(said, "unwanted: {Order:o-") || !strings.Contains(said, "with Seed 7, ") {
			t.Errorf("%+v did not expose it: %q", options, said)
		}
		if said := shopVerdict(t, options, billing(handlers.Idempotent(handlers.NewMemoryStore(), "bill", bill))); said != "" {
			t.Errorf("%+v failed the idempotent one: %s", options, said)
		}
	}
}

// arrivals returns the amounts that a subscription's handler saw, by customer.
func arrivals(t *testing.T, options brokertest.Options, channel, topic, subscription string) map[string][]int {
	var mu sync.Mutex
	seen := map[string][]int{}
	inShop(t, options, func(t *testing.T, k *brokertest.Kit) {
		k.Subscribe(subscription, handling(Orders, func(_ context.Context, m *dispatch.Message[Order]) error {
			mu.Lock()
			defer mu.Unlock()
			if len(m.Headers) > 0 {
				t.Errorf("the handler got the headers %q", m.Headers)
			}
			seen[m.CorrelationID] = append(seen[m.CorrelationID], m.Body.Cents)
			return nil
		}))
		messages, _ := orders(60, 3)
		for i := range messages {
			messages[i].Topic = topic
		}
		k.Publish(channel, messages...)
		k.WantNoFailures()
	})
	return seen
}

func TestEachSwitchDoesWhatItSays(t *testing.T) {
	first := func(o brokertest.Options) []int { return arrivals(t, o, "orders", "order", "billing")["c-0"] }
	sorted := func(s []int) []int { return slices.Sorted(slices.Values(s)) }
	plain := first(brokertest.Options{})
	if len(plain) != 20 || !slices.IsSorted(plain) {
		t.Fatalf("with no switch on: %v", plain)
	}
	if got := first(brokertest.Options{Duplicate: 1}); !slices.Equal(got, sorted(slices.Concat(plain, plain))) {
		t.Errorf("duplicated: %v", got)
	}
	if got := first(brokertest.Options{Redeliver: 1}); !slices.Equal(got[:20], plain) || !slices.Equal(sorted(got[20:]), plain) {
		t.Errorf("redelivered: %v", got)
	}
	for _, share := range []float64{0.3, 1} {
		if got := first(brokertest.Options{Reorder: share}); slices.IsSorted(got) || !slices.Equal(sorted(got), plain) {
			t.Errorf("reordered by %g: %v", share, got)
		}
	}
}

func TestASeedGivesTheSameRunAgain(t *testing.T) {
	run := func(seed uint64) map[string][]int {
		return arrivals(t, brokertest.Options{Seed: seed, Duplicate: 0.3, Redeliver: 0.3, Reorder: 0.3}, "orders", "order", "billing")
	}
	first := run(1)
	for range 10 {
		if again := run(1); !reflect.DeepEqual(first, again) {
			t.Fatalf("one seed gave %v and then %v", first, again)
		}
	}
	if reflect.DeepEqual(first, run(2)) {
		t.Error("two seeds gave the same run")
	}
}

func TestTheSwitchesBreakNoPromiseOfTheConfiguration(t *testing.T) {
	if got := arrivals(t, brokertest.Options{Reorder: 1}, "orders", "entry", "ledger")["c-0"]; len(got) != 20 || !slices.IsSorted(got) {
		t.Errorf("an ordered subscription got %v", got)
	}
	if got := arrivals(t, brokertest.Options{Duplicate: 1, Redeliver: 1}, "ticker", "order", "screens")["c-0"]; len(got) != 20 {
		t.Errorf("an at-most-once subscription got %v", got)
	}
}

func TestEachCopyOfAFailingMessageClimbsTheLadderOnce(t *testing.T) {
	inShop(t, brokertest.Options{Duplicate: 1, Redeliver: 1, Reorder: 1}, func(t *testing.T, k *brokertest.Kit) {
		k.Subscribe("billing", handling(Orders, bill))
		k.Publish("orders", Orders.New(Order{}))
		k.WantParked("billing", slices.Repeat([]string{"nothing to pay"}, 3)...)
		if n := len(brokertest.Retried(k, "billing", Orders)); n != 9 {
			t.Errorf("%d retries", n)
		}
	})
}

func TestAShareAboveOneIsRefused(t *testing.T) {
	if said := shopVerdict(t, brokertest.Options{Reorder: 30}, func(*brokertest.Kit) {}); !strings.Contains(said, "a share from 0 to 1") {
		t.Errorf("got %q", said)
	}
}
