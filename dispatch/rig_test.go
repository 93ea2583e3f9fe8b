package dispatch_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/dispatch"
	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/transport"
	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/memory"
)

// open has the channels "in" and "out", and on "in" the subscriptions "work"
// (all but the topic "side", with settings) and "side".
func open(settings string, observe func(transport.Event)) *broker.Broker {
	config, err := broker.ParseConfig("switchyard.yaml", fmt.Appendf(nil, `
transports: {main: {url: "memory:"}}
channels: {in: {}, out: {}, raw: {format: raw}}
subscriptions:
  work: {channel: in, topics: [job], retry: [], %s}
  side: {channel: in, topics: [side], retry: []}
  bare: {channel: raw, type: job}
`, settings))
	check(err)
	b, err := broker.Open(context.Background(), config, broker.Options{
		Drivers: []driver.Driver{new(memory.Driver)}, Logger: slog.New(slog.DiscardHandler), Observe: observe,
	})
	check(err)
	return b
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// A job such as "a1" is the first of the entity "a".
var (
	jobs  = envelope.Type[string]{Name: "job", ID: func(s string) string { return s }, CorrelationID: func(s string) string { return s[:1] }}
	sides = envelope.Type[string]{Name: "side", CorrelationID: jobs.CorrelationID}
)

type job = dispatch.Message[string]

// A rig runs a dispatcher on a fake clock, and keeps a diary of what happens.
type rig struct {
	*testing.T
	*dispatch.Dispatcher
	broker *broker.Broker
	began  time.Time

	mu    sync.Mutex
	diary []string
}

func simulate(t *testing.T, settings string, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, Dispatcher: dispatch.New(), began: time.Now()}
		r.broker = open(settings, func(e transport.Event) {
			if e.Kind == transport.EventParked {
				r.note("%s parked: %v", e.Envelope.ID, e.Err)
			} else if e.Channel == "out" {
				r.note("%s left", e.Envelope.Body)
			}
		})
		defer func() { check(r.broker.Close(context.Background())) }()
		test(r)
	})
}

func (r *rig) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.diary = append(r.diary, fmt.Sprintf(format, args...))
}

// work notes when a job starts, and takes d.
func (r *rig) work(d time.Duration) dispatch.Handler[string] {
	return func(_ context.Context, m *job) error {
		r.note("%s at %s", m.Body, time.Since(r.began))
		time.Sleep(d)
		return nil
	}
}

func (r *rig) publish(t envelope.Type[string], bodies ...string) {
	for _, body := range bodies {
		check(r.broker.Publish(r.Context(), "in", t.New(body)))
		synctest.Wait()
	}
}

func (r *rig) subscribe(names ...string) (last *transport.Consumer) {
	for _, name := range names {
		var err error
		last, err = r.broker.Subscribe(r.Context(), name, r.Dispatcher)
		check(err)
	}
	return last
}

func (r *rig) expect(entries ...string) {
	r.Helper()
	time.Sleep(time.Hour)
	r.mu.Lock()
	defer r.mu.Unlock()
	if got, want := strings.Join(r.diary, "; "), strings.Join(entries, "; "); got != want {
		r.Errorf("\n got %s\nwant %s", got, want)
	}
}

func text(s string) envelope.Envelope { return envelope.Envelope{Body: []byte(s)} }
