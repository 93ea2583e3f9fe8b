package brokertest

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/transport"
)

// WantEmitted marks the test as failed unless [Emitted] is exactly want, in any
// order. Values are compared as they come out of t's codec.
func WantEmitted[T any](k *Kit, channel string, t envelope.Type[T], want ...T) {
	k.t.Helper()
	want = slices.Clone(want)
	for i, v := range want {
		e := t.New(v)
		err := e.Err()
		if err == nil {
			want[i], err = t.Decode(e)
		}
		if err != nil {
			k.t.Fatalf("brokertest: the wanted %s %+v could never be received: %v", t.Name, v, err)
		}
	}
	compare(k, fmt.Sprintf("%s emitted on %q", t.Name, channel), "%+v", Emitted(k, channel, t), want)
}

// WantRetried marks the test as failed unless a subscription's retries, of all
// types, waited exactly those delays, in any order.
func (k *Kit) WantRetried(subscription string, delays ...time.Duration) {
	k.t.Helper()
	var got []time.Duration
	for _, e := range k.retries(subscription) {
		got = append(got, e.Delay)
	}
	compare(k, fmt.Sprintf("retries of %q", subscription), "%s", got, delays)
}

// WantParked marks the test as failed unless a subscription's parking lot holds
// one message, of any type, for each reason and no other. A reason is an error's whole text.
func (k *Kit) WantParked(subscription string, reasons ...string) {
	k.t.Helper()
	var got []string
	for _, p := range k.parked(subscription) {
		got = append(got, p.Error)
	}
	compare(k, fmt.Sprintf("parked by %q", subscription), "%q", got, reasons)
}

// WantNoFailures settles, and marks the test as failed if any message has been
// retried, parked or dropped, or has expired.
func (k *Kit) WantNoFailures() {
	k.t.Helper()
	k.Settle()
	var got []string
	for _, e := range k.Events() {
		if e.Kind != transport.EventPublished && e.Kind != transport.EventHandled {
			got = append(got, strings.TrimSuffix(fmt.Sprintf("%s %s %q: %v", e.Subscription, e.Kind, e.Envelope.Topic, e.Err), ": <nil>"))
		}
	}
	compare(k, "failures", "%s", got, nil)
}

// compare reports how two lists differ, whatever their order.
func compare[T any](k *Kit, what, verb string, got, want []T) {
	k.t.Helper()
	var missing []T
	extra := slices.Clone(got)
	for _, w := range want {
		if i := slices.IndexFunc(extra, func(g T) bool { return reflect.DeepEqual(g, w) }); i >= 0 {
			extra[i], extra = extra[0], extra[1:]
		} else {
			missing = append(missing, w)
		}
	}
	if len(missing)+len(extra) > 0 {
		k.t.Errorf("brokertest: %s: got %d, want %d%s%s", what, len(got), len(want), list("missing", verb, missing), list("unwanted", verb, extra))
	}
}

func list[T any](label, verb string, values []T) string {
	const most = 10
	var text strings.Builder
	for _, v := range values[:min(len(values), most)] {
		fmt.Fprintf(&text, "\n%s: "+verb, label, v)
	}
	if len(values) > most {
		fmt.Fprintf(&text, "\n%s: %d more", label, len(values)-most)
	}
	return text.String()
}
