package dispatch_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/switchyard/switchyard/dispatch"
	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/transport"
)

type Reading struct {
	Device string  `json:"device"`
	TempC  float64 `json:"tempC"`
}

var (
	Readings = envelope.Type[Reading]{Name: "job", CorrelationID: func(r Reading) string { return r.Device }}
	Fevers   = envelope.Type[float64]{Name: "fever"}
)

// run hands readings to d on a broker in memory, and prints what leaves or parks.
func run(d *dispatch.Dispatcher, readings ...Reading) {
	ctx := context.Background()
	settled := make(chan struct{}, len(readings))
	b := open("concurrency: 1", func(e transport.Event) {
		if e.Channel == "out" {
			fmt.Printf("%s %s about %s\n", e.Envelope.Type, e.Envelope.Body, e.Envelope.CorrelationID)
		}
		if e.Kind == transport.EventParked {
			fmt.Println("parked:", e.Err)
		}
		if e.Subscription != "" {
			settled <- struct{}{}
		}
	})
	defer b.Close(ctx)
	for _, r := range readings {
		check(b.Publish(ctx, "in", Readings.New(r)))
	}
	_, err := b.Subscribe(ctx, "work", d)
	check(err)
	for range readings {
		<-settled
	}
}

func ExampleHandle() {
	d := dispatch.New()
	dispatch.Handle(d, Readings, func(_ context.Context, m *dispatch.Message[Reading]) error {
		switch {
		case m.Body.TempC > 60:
			return dispatch.Park(errors.New("the sensor is broken"))
		case m.Body.TempC > 39.5:
			m.Emit("out", Fevers.New(m.Body.TempC))
		}
		return nil
	})
	run(d, Reading{"collar-1", 38.6}, Reading{"collar-1", 40.1}, Reading{"collar-1", 99})
	// Output:
	// fever 40.1 about collar-1
	// parked: the sensor is broken
}

// A UnitOfWork stands for what each message needs of its own: a transaction, say.
type UnitOfWork struct{ writes []string }

type unitKey struct{}

// Middleware gives each message its own dependencies, and cleans them up
// however the handler ends.
func ExampleDispatcher_Use() {
	d := dispatch.New()
	d.Use(func(next dispatch.Next) dispatch.Next {
		return func(ctx context.Context, m *dispatch.Delivery) error {
			unit := &UnitOfWork{}
			err := next(context.WithValue(ctx, unitKey{}, unit), m)
			if err != nil {
				fmt.Println("roll back", unit.writes)
				return err
			}
			fmt.Println("commit", unit.writes)
			return nil
		}
	})
	dispatch.Handle(d, Readings, func(ctx context.Context, m *dispatch.Message[Reading]) error {
		unit := ctx.Value(unitKey{}).(*UnitOfWork)
		unit.writes = append(unit.writes, fmt.Sprint(m.Body.TempC))
		if m.Body.TempC == 0 {
			panic("no temperature")
		}
		return nil
	})
	run(d, Reading{"collar-1", 38.6}, Reading{"collar-1", 0})
	// Output:
	// commit [38.6]
	// roll back [0]
	// parked: panic: no temperature
}

func ExampleHandleBatch() {
	d := dispatch.New()
	dispatch.HandleBatch(d, Readings, 100, func(_ context.Context, batch []*dispatch.Message[Reading]) error {
		outcomes := make(dispatch.Outcomes, len(batch))
		rows := 0
		for i, m := range batch {
			if m.Body.TempC == 0 {
				outcomes[i] = errors.New("no temperature")
			} else {
				rows++
			}
		}
		fmt.Println("insert", rows, "rows")
		return outcomes
	})
	run(d, Reading{"collar-1", 38.6}, Reading{"collar-2", 0}, Reading{"collar-3", 38.1})
	// Output:
	// insert 2 rows
	// parked: no temperature
}
