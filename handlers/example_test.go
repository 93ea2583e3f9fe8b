package handlers_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/dispatch"
	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/handlers"
	"github.com/switchyard/switchyard/transport"
	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/memory"
)

type Payment struct {
	ID      string `json:"id"`
	Account string `json:"account"`
	Amount  int    `json:"amount"`
}

type Account struct {
	Balance int `json:"balance"`
}

var Payments = envelope.Type[Payment]{
	Name:          "payment",
	ID:            func(p Payment) string { return p.ID },
	CorrelationID: func(p Payment) string { return p.Account },
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// deliver hands payments to d through a broker in memory, one at a time.
func deliver(d *dispatch.Dispatcher, payments ...Payment) {
	ctx := context.Background()
	config, err := broker.ParseConfig("switchyard.yaml", []byte(`
transports:
  main: {url: "memory:"}
channels:
  payments: {}
  alerts: {}
subscriptions:
  ledger: {channel: payments}
`))
	check(err)
	handled := make(chan struct{}, 1)
	b, err := broker.Open(ctx, config, broker.Options{
		Drivers: []driver.Driver{new(memory.Driver)},
		Logger:  slog.New(slog.DiscardHandler),
		Observe: func(e transport.Event) {
			if e.Kind == transport.EventHandled {
				handled <- struct{}{}
			}
		},
	})
	check(err)
	defer b.Close(ctx)
	_, err = b.Subscribe(ctx, "ledger", d)
	check(err)
	for _, p := range payments {
		check(b.Publish(ctx, "payments", Payments.New(p)))
		<-handled
	}
}

func ExampleIdempotent() {
	store := handlers.NewMemoryStore()
	sendReceipt := func(_ context.Context, m *dispatch.Message[Payment]) error {
		fmt.Println("mailing a receipt for", m.ID)
		return nil
	}

	d := dispatch.New()
	dispatch.Handle(d, Payments, handlers.Idempotent(store, "receipt", sendReceipt, handlers.Options{
		OnDuplicate: func(d *dispatch.Delivery) { fmt.Println("skipping a repeat of", d.ID) },
	}))

	deliver(d, Payment{"p-1", "a-1", 30}, Payment{"p-1", "a-1", 30})
	// Output:
	// mailing a receipt for p-1
	// skipping a repeat of p-1
}

func ExampleStateful() {
	store := handlers.NewMemoryStore()
	credit := func(_ context.Context, m *dispatch.Message[Payment], account *Account) error {
		account.Balance += m.Body.Amount
		return nil
	}

	d := dispatch.New()
	dispatch.Handle(d, Payments, handlers.Stateful(store, "account", credit))

	deliver(d, Payment{"p-1", "a-1", 30}, Payment{"p-2", "a-1", 5}, Payment{"p-1", "a-1", 30}, Payment{"p-3", "a-2", 8})

	for account, err := range handlers.Entities[Account](context.Background(), store, "account") {
		check(err)
		fmt.Println(account.ID, account.State.Balance)
	}
	// Output:
	// a-1 35
	// a-2 8
}

type Posting struct {
	Change int `json:"change"`
}

func ExampleEventSourced() {
	store := handlers.NewMemoryStore()
	accounts := handlers.Aggregate[Account, Posting]{
		Apply: func(account *Account, p Posting) { account.Balance += p.Change },
	}
	post := func(_ context.Context, m *dispatch.Message[Payment], account Account) ([]Posting, error) {
		if account.Balance+m.Body.Amount < 0 {
			return nil, nil // declined: done, with no event
		}
		return []Posting{{Change: m.Body.Amount}}, nil
	}

	d := dispatch.New()
	dispatch.Handle(d, Payments, handlers.EventSourced(store, "account", accounts, post))

	deliver(d, Payment{"p-1", "a-1", 100}, Payment{"p-2", "a-1", -70}, Payment{"p-3", "a-1", -60})

	ctx := context.Background()
	for event, err := range accounts.History(ctx, store, "account", "a-1") {
		check(err)
		fmt.Println(event.Position, event.Body.Change)
	}
	account, err := accounts.Load(ctx, store, "account", "a-1")
	check(err)
	fmt.Println("balance", account.State.Balance)
	// Output:
	// 1 100
	// 2 -70
	// balance 30
}

func ExampleEventSourced_compensation() {
	store := handlers.NewMemoryStore()
	overdrafts := envelope.Type[int]{Name: "overdraft"}
	accounts := handlers.Aggregate[Account, Posting]{
		Mode:  handlers.Available,
		Apply: func(account *Account, p Posting) { account.Balance += p.Change },
		Compensate: func(account Account, e handlers.Event[Posting]) []envelope.Output {
			if e.Body.Change >= 0 || account.Balance >= 0 {
				return nil
			}
			fmt.Printf("event %d overdraws %s by %d\n", e.Position, e.Entity, -account.Balance)
			return []envelope.Output{{Channel: "alerts", Envelope: overdrafts.New(-account.Balance)}}
		},
	}
	post := func(_ context.Context, m *dispatch.Message[Payment], _ Account) ([]Posting, error) {
		return []Posting{{Change: m.Body.Amount}}, nil
	}

	d := dispatch.New()
	dispatch.Handle(d, Payments, handlers.EventSourced(store, "account", accounts, post))

	deliver(d, Payment{"p-1", "a-1", 100}, Payment{"p-2", "a-1", -70}, Payment{"p-3", "a-1", -60})
	// Output: event 3 overdraws a-1 by 30
}
