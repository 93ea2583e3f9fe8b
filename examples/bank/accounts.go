package main

import (
	"context"
	"encoding/json"

	"github.com/switchyard/switchyard/dispatch"
	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/handlers"
)

// An Account is the state of one entity.
type Account struct {
	Balance int `json:"balance"`
}

// A rule returns what an order adds to an account's balance, and emits its receipt.
type rule func(ctx context.Context, m *dispatch.Message[Order], account Account) int

// decide is the bank's business rule. Every mode runs it unchanged.
func decide(_ context.Context, m *dispatch.Message[Order], account Account) int {
	result, change := deposited, m.Body.Amount
	switch {
	case m.Type == reversals.Name:
		result = reversed
	case m.Type == withdrawals.Name && m.Body.Amount > account.Balance:
		result, change = declined, 0
	case m.Type == withdrawals.Name:
		result, change = paid, -m.Body.Amount
	}
	m.Emit(channel, receipts.New(Receipt{Outcome: result, Amount: m.Body.Amount}))
	return change
}

// A book is one way to keep accounts in a store.
type book interface {
	handler(r rule, opts handlers.Options) dispatch.Handler[Order]
	balance(ctx context.Context, account string) (int, error)
}

// naiveBook reads, then writes. Of two that read the same balance, the later
// write wipes out the earlier.
type naiveBook struct{ store handlers.Store }

func (naiveBook) key(account string) handlers.Key { return handlers.Key{Space: "naive", ID: account} }

func (b naiveBook) handler(r rule, _ handlers.Options) dispatch.Handler[Order] {
	return func(ctx context.Context, m *dispatch.Message[Order]) error {
		balance, err := b.balance(ctx, m.Body.Account)
		if err != nil {
			return err
		}
		value, err := json.Marshal(balance + r(ctx, m, Account{Balance: balance}))
		if err != nil {
			return err
		}
		return b.store.Put(ctx, b.key(m.Body.Account), value, 0)
	}
}

func (b naiveBook) balance(ctx context.Context, account string) (balance int, err error) {
	entry, err := b.store.Get(ctx, b.key(account))
	if err == nil && entry.Value != nil {
		err = json.Unmarshal(entry.Value, &balance)
	}
	return balance, err
}

// statefulBook commits only on the state that it read, and otherwise decides again.
type statefulBook struct {
	store handlers.Store
	name  string
}

func (b statefulBook) handler(r rule, opts handlers.Options) dispatch.Handler[Order] {
	return handlers.Stateful(b.store, b.name, func(ctx context.Context, m *dispatch.Message[Order], account *Account) error {
		account.Balance += r(ctx, m, *account)
		return nil
	}, opts)
}

func (b statefulBook) balance(ctx context.Context, account string) (int, error) {
	entity, err := handlers.Load[Account](ctx, b.store, b.name, account)
	return entity.State.Balance, err
}

// A Posting is an event in an account's log.
type Posting struct {
	Change int `json:"change"`
}

// eventBook keeps a log of postings for each account.
type eventBook struct {
	store handlers.Store
	name  string
	mode  handlers.Mode
}

func (b eventBook) aggregate() handlers.Aggregate[Account, Posting] {
	return handlers.Aggregate[Account, Posting]{
		Mode:  b.mode,
		Apply: func(account *Account, p Posting) { account.Balance += p.Change },
		// Only the available mode can overdraw, and only it calls this.
		Compensate: func(account Account, e handlers.Event[Posting]) []envelope.Output {
			if e.Body.Change >= 0 || account.Balance >= 0 {
				return nil
			}
			reversal := reversals.New(Order{Mode: b.name, Account: e.Entity, Amount: -e.Body.Change})
			return []envelope.Output{{Channel: channel, Envelope: reversal}}
		},
	}
}

func (b eventBook) handler(r rule, opts handlers.Options) dispatch.Handler[Order] {
	return handlers.EventSourced(b.store, b.name, b.aggregate(), func(ctx context.Context, m *dispatch.Message[Order], account Account) ([]Posting, error) {
		if change := r(ctx, m, account); change != 0 {
			return []Posting{{Change: change}}, nil
		}
		return nil, nil
	}, opts)
}

func (b eventBook) balance(ctx context.Context, account string) (int, error) {
	entity, err := b.aggregate().Load(ctx, b.store, b.name, account)
	return entity.State.Balance, err
}
