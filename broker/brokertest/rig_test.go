package brokertest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/switchyard/switchyard/broker/brokertest"
	"github.com/switchyard/switchyard/dispatch"
	"github.com/switchyard/switchyard/envelope"
)

const shop = "testdata/shop.yaml"

type Order struct {
	ID       string
	Customer string
	Cents    int
}

type Invoice struct {
	Order string
	Cents int
}

var (
	Orders = envelope.Type[Order]{
		Name:          "order",
		ID:            func(o Order) string { return o.ID },
		CorrelationID: func(o Order) string { return o.Customer },
	}
	Invoices = envelope.Type[Invoice]{Name: "invoice"}
)

// bill is not idempotent: an order that comes twice is invoiced twice.
func bill(_ context.Context, m *dispatch.Message[Order]) error {
	if m.Body.Cents <= 0 {
		return errors.New("nothing to pay")
	}
	m.Emit("invoices", Invoices.New(Invoice{m.Body.ID, m.Body.Cents}))
	return nil
}

func handling[T any](t envelope.Type[T], h dispatch.Handler[T]) *dispatch.Dispatcher {
	d := dispatch.New()
	dispatch.Handle(d, t, h)
	return d
}

// orders makes n of them, with the amounts 1 to n, and the invoices that they call for.
func orders(n, customers int) (messages []envelope.Envelope, invoices []Invoice) {
	for i := range n {
		o := Order{ID: fmt.Sprint("o-", i), Customer: fmt.Sprint("c-", i%customers), Cents: i + 1}
		messages, invoices = append(messages, Orders.New(o)), append(invoices, Invoice{o.ID, o.Cents})
	}
	return messages, invoices
}

// A witness is a test whose failures are only written down.
type witness struct {
	testing.TB
	said     []string
	cleanups []func()
}

func (w *witness) Helper()           {}
func (w *witness) Output() io.Writer { return io.Discard }
func (w *witness) Cleanup(f func())  { w.cleanups = append(w.cleanups, f) }
func (w *witness) Failed() bool      { return len(w.said) > 0 }
func (w *witness) Logf(format string, args ...any) {
	w.said = append(w.said, fmt.Sprintf(format, args...))
}
func (w *witness) Errorf(format string, args ...any) { w.Logf(format, args...) }
func (w *witness) Fatalf(format string, args ...any) {
	w.Logf(format, args...)
	runtime.Goexit()
}

// verdict runs a test, and returns what it complained of.
func verdict(test func(testing.TB)) string {
	w, done := &witness{}, make(chan struct{})
	go func() {
		defer close(done)
		test(w)
	}()
	<-done
	for _, f := range slices.Backward(w.cleanups) {
		f()
	}
	return strings.Join(w.said, "\n")
}

// inShop runs test in a bubble, with a kit for the shop's file.
func inShop(t *testing.T, options brokertest.Options, test func(*testing.T, *brokertest.Kit)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, brokertest.Load(t, shop, options)) })
}

// shopVerdict is verdict for a test that inShop could run.
func shopVerdict(t *testing.T, options brokertest.Options, test func(*brokertest.Kit)) (said string) {
	synctest.Test(t, func(*testing.T) {
		said = verdict(func(t testing.TB) { test(brokertest.Load(t, shop, options)) })
	})
	return said
}
