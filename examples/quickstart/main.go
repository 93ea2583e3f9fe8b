// Command quickstart is the program that the README shows.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/dispatch"
	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/transport/all"
)

type Order struct{ Customer, Item string }

var Orders = envelope.Type[Order]{Name: "order.placed", CorrelationID: func(o Order) string { return o.Customer }}

func main() {
	ctx := context.Background()
	config, err := broker.LoadConfig("switchyard.yaml")
	check(err)
	b, err := broker.Open(ctx, config, broker.Options{Drivers: all.Drivers()})
	check(err)
	defer b.Close(ctx) // finishes running handlers and flushes

	d, shipped := dispatch.New(), make(chan Order, 100)
	dispatch.Handle(d, Orders, func(_ context.Context, m *dispatch.Message[Order]) error {
		shipped <- m.Body // one customer's orders run one at a time, in order
		return nil        // an error would retry after 5 s, 30 s and 2 min, then park
	})
	_, err = b.Subscribe(ctx, "shipping", d)
	check(err)

	check(b.Publish(ctx, "orders", Orders.New(Order{"ada", "teapot"}))) // nil: the broker has it
	fmt.Println("shipped", <-shipped)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
