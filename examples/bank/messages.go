package main

import "github.com/switchyard/switchyard/envelope"

const channel = "bank"

// An Order moves money. Each mode of the demo keeps accounts of its own.
type Order struct {
	Mode    string `json:"mode"`
	Account string `json:"account"`
	Amount  int    `json:"amount"`
}

func orderType(name string) envelope.Type[Order] {
	return envelope.Type[Order]{
		Name:          name,
		CorrelationID: func(o Order) string { return o.Account },
		Topic:         func(o Order) string { return envelope.Topic("orders", o.Mode) },
	}
}

// A Receipt says what became of an order. It inherits the account as its
// correlation id, and the order's id as its causation id.
type Receipt struct {
	Outcome outcome `json:"outcome"`
	Amount  int     `json:"amount"`
}

type outcome string

const (
	deposited outcome = "deposited"
	paid      outcome = "paid"
	declined  outcome = "declined"
	reversed  outcome = "reversed"
)

// A BalanceQuery asks for an account's balance.
type BalanceQuery struct {
	Mode    string `json:"mode"`
	Account string `json:"account"`
}

var (
	deposits    = orderType("bank.deposit")
	withdrawals = orderType("bank.withdrawal")
	// A reversal takes back a withdrawal that overdrew its account.
	reversals = orderType("bank.reversal")

	receipts = envelope.Type[Receipt]{Name: "bank.receipt", Topic: func(Receipt) string { return "receipts" }}

	balanceQueries = envelope.Type[BalanceQuery]{Name: "bank.balance-query", Topic: func(BalanceQuery) string { return "balances" }}
	balances       = envelope.Type[int]{Name: "bank.balance"}
)
