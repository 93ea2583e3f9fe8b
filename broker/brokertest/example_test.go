package brokertest_test

import (
	"fmt"
	"testing"

	"github.com/switchyard/switchyard/broker/brokertest"
	"github.com/switchyard/switchyard/dispatch"
)

// An example has no testing.T, so verdict lends one and returns its complaints.
func Example() {
	fmt.Println(verdict(func(t testing.TB) {
		k := brokertest.Load(t, "testdata/shop.yaml", brokertest.Options{})
		d := dispatch.New()
		dispatch.Handle(d, Orders, bill)
		k.Subscribe("billing", d)

		k.Publish("orders", Orders.New(Order{ID: "o-1", Customer: "ann", Cents: 250}))

		fmt.Printf("%+v\n", brokertest.Emitted(k, "invoices", Invoices))
		k.WantNoFailures()
	}))
	// Output: [{Order:o-1 Cents:250}]
}

// The handler bill does not recognise an order that it has seen, and this test finds that out.
func ExampleOptions() {
	fmt.Println(verdict(func(t testing.TB) {
		k := brokertest.Load(t, "testdata/shop.yaml", brokertest.Options{Seed: 1, Redeliver: 1})
		d := dispatch.New()
		dispatch.Handle(d, Orders, bill)
		k.Subscribe("billing", d)

		k.Publish("orders", Orders.New(Order{ID: "o-1", Customer: "ann", Cents: 250}))

		brokertest.WantEmitted(k, "invoices", Invoices, Invoice{Order: "o-1", Cents: 250})
	}))
	// Output:
	// brokertest: invoice emitted on "invoices": got 2, want 1
	// unwanted: {Order:o-1 Cents:250}
	// brokertest: with Seed 1, 0 messages were duplicated, 1 redelivered and 0 reordered
}
