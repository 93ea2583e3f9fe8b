package broker_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/dispatch"
	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/transport"
	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/memory"
)

type Order struct {
	Customer string `json:"customer"`
	Items    int    `json:"items"`
}

var (
	Orders = envelope.Type[Order]{Name: "order.placed", CorrelationID: func(o Order) string { return o.Customer }}
	Prices = envelope.Type[int]{Name: "price"}
)

// openShop opens a broker in memory. A real service passes all.Drivers().
func openShop(observe func(transport.Event)) *broker.Broker {
	config, err := broker.ParseConfig("switchyard.yaml", []byte(`
transports:
  main: {url: "memory:"}
channels:
  orders: {transport: main}
subscriptions:
  billing: {channel: orders, retry: [1ms, 2ms]}
`))
	check(err)
	b, err := broker.Open(context.Background(), config, broker.Options{
		Drivers: []driver.Driver{new(memory.Driver)}, Logger: slog.New(slog.DiscardHandler), Observe: observe,
	})
	check(err)
	return b
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	b := openShop(nil)
	defer b.Close(ctx)

	billed := make(chan Order)
	d := dispatch.New()
	dispatch.Handle(d, Orders, func(_ context.Context, m *dispatch.Message[Order]) error {
		billed <- m.Body
		return nil
	})
	_, err := b.Subscribe(ctx, "billing", d)
	check(err)

	check(b.Publish(ctx, "orders", Orders.New(Order{"ada", 2}), Orders.New(Order{"ada", 5})))
	fmt.Println(<-billed, <-billed)
	// Output: {ada 2} {ada 5}
}

func ExampleBroker_PublishAsync() {
	ctx := context.Background()
	b := openShop(nil)
	defer b.Close(ctx)

	receipt := b.PublishAsync(ctx, "orders", Orders.New(Order{"ada", 1}), envelope.Envelope{ID: "bad", Topic: "a b"})
	if failed, ok := errors.AsType[*transport.PublishError](receipt.Wait(ctx)); ok {
		for _, f := range failed.Failures {
			fmt.Println(f.Index, f.ID, errors.Is(f.Err, transport.ErrNotSent))
		}
	}
	// Output: 1 bad true
}

func ExampleRequest() {
	ctx := context.Background()
	b := openShop(nil)
	defer b.Close(ctx)

	d := dispatch.New()
	dispatch.Respond(d, Orders, Prices, func(_ context.Context, m *dispatch.Message[Order]) (int, error) {
		if m.Body.Items > 10 {
			return 0, &dispatch.ReplyError{Code: "out_of_stock", Message: "only 10 are left"}
		}
		return 7 * m.Body.Items, nil
	})
	_, err := b.Subscribe(ctx, "billing", d)
	check(err)

	fmt.Println(broker.Request(ctx, b, "orders", Orders.New(Order{"ada", 3}), Prices))
	_, err = broker.Request(ctx, b, "orders", Orders.New(Order{"ada", 30}), Prices)
	if refusal, ok := errors.AsType[*dispatch.ReplyError](err); ok {
		fmt.Println(refusal.Code+":", refusal.Message)
	}
	// Output:
	// 21 <nil>
	// out_of_stock: only 10 are left
}

func ExampleBroker_Parking() {
	ctx := context.Background()
	settled := make(chan transport.EventKind, 1)
	b := openShop(func(e transport.Event) {
		if e.Kind == transport.EventParked || e.Kind == transport.EventHandled {
			settled <- e.Kind
		}
	})
	defer b.Close(ctx)

	d := dispatch.New()
	dispatch.Handle(d, Orders, func(_ context.Context, m *dispatch.Message[Order]) error {
		if m.Body.Items == 0 {
			return errors.New("the order is empty")
		}
		return nil
	})
	_, err := b.Subscribe(ctx, "billing", d)
	check(err)
	check(b.Publish(ctx, "orders", Orders.New(Order{Customer: "ada"})))
	fmt.Println(<-settled)

	lot, err := b.Parking("billing")
	check(err)
	for parked, err := range lot.List(ctx) {
		check(err)
		fmt.Printf("after %d attempts: %s\n", parked.Attempts, parked.Error)
	}
	corrected := transport.ReplayOptions{Body: []byte(`{"customer":"ada","items":1}`)}
	fmt.Println(lot.Replay(ctx, transport.Selection{Error: "empty"}, corrected))
	fmt.Println(<-settled)
	// Output:
	// parked
	// after 2 attempts: the order is empty
	// 1 <nil>
	// handled
}
