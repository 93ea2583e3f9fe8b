package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
)

// A tally sums up a mode's races.
type tally struct {
	paid, declined, overdrafts, reversals, lostUpdates, missing int
	// unfair is the first account that broke the mode's promise, and how.
	unfair error
}

func (m *mode) tally() tally {
	var t tally
	for _, r := range m.races {
		t.paid += r.count(paid)
		t.declined += r.count(declined)
		t.reversals += r.count(reversed)
		t.missing += r.missing()
		if r.overdrawn() {
			t.overdrafts++
		}
		if r.missing() != 0 {
			t.lostUpdates++
		}
		if t.unfair == nil {
			t.unfair = m.judge(r)
		}
	}
	return t
}

func (m *mode) judge(r *race) error {
	due := 0
	if r.overdrawn() {
		due = 1
	}
	switch {
	case r.missing() != 0:
		return fmt.Errorf("account %s holds %d, and by its receipts should hold %d", r.account, r.balance, r.balance-r.missing())
	case r.overdrawn() && !m.compensates || r.balance < 0:
		return fmt.Errorf("account %s is overdrawn", r.account)
	case r.count(reversed) != due:
		return fmt.Errorf("account %s has reversals under %d ids, and should have %d", r.account, r.count(reversed), due)
	}
	return nil
}

// report prints the table, and returns an error if a safe mode's money does not add up.
func report(out io.Writer, modes []*mode) error {
	fmt.Fprintf(out, "%d races in each mode: withdrawals of %d and %d from an account of %d reach two instances at once.\n\n",
		len(modes[0].races), firstWithdrawal, secondWithdrawal, opening)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "mode\tpaid\tdeclined\tconflicts\toverdrafts\treversals\tlost updates\tmoney")
	var failures []error
	for _, m := range modes {
		t := m.tally()
		money := "adds up"
		if t.lostUpdates > 0 {
			money = fmt.Sprintf("off by %d", t.missing)
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%s\n",
			m.title, t.paid, t.declined, m.conflicts.Load(), t.overdrafts, t.reversals, t.lostUpdates, money)
		if t.unfair != nil && !m.unsafe {
			failures = append(failures, fmt.Errorf("the money of the mode %q does not add up: %w", m.title, t.unfair))
		}
	}
	failures = append(failures, table.Flush())
	if !slices.ContainsFunc(modes, func(m *mode) bool { return m.partitioned }) {
		fmt.Fprintln(out, "\nThis broker has no partitions. With BROKER_URL=amqp://... a fifth row shows them removing the conflicts.")
	}
	return errors.Join(failures...)
}
