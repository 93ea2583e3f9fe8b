package main

import (
	"errors"
	"testing"
	"time"

	"github.com/switchyard/switchyard/examples/transit/internal/fleet"
	"github.com/switchyard/switchyard/examples/transit/internal/inference"
)

func at(ms int) time.Time { return time.UnixMilli(1e12 + int64(ms)) }

func arrived(engine string, sent, placed int) *trail {
	return &trail{Result: fleet.Result{Sent: at(sent), Due: at(sent)}, engine: engine, placed: at(placed), reportArchived: true, positionArchived: true}
}

func lost(sent int, err error) *trail {
	return &trail{Result: fleet.Result{Sent: at(sent), Due: at(sent), Err: err}}
}

func TestTallyTellsTheKillsLossesFromThoseOfTheSteadyState(t *testing.T) {
	useless := lost(100, nil)
	useless.dropped, useless.reportArchived = inference.NoFix, true
	l := &ledger{killBegan: at(5000), killEnded: at(5005), sent: []*trail{
		arrived("a", 0, 1), useless, lost(2000, nil), arrived("a", 4980, 4990), arrived("b", 4985, 4995),
		lost(4999, nil), arrived("b", 5001, 5002), lost(5010, errors.New("503")),
		arrived("a", 5020, 5030), arrived("b", 5020, 5400), lost(8000, nil),
	}}
	sum := l.tally()
	if sum.sent != 11 || sum.positions != 6 || sum.dropped[inference.NoFix] != 1 || sum.missedAtKill != 2 || sum.missedSteady != 2 || sum.refused != 1 || sum.awaited != 2 {
		t.Errorf("got %+v", sum)
	}
	// The slower engine counts, and a report that slipped through the dying primary does not.
	if got := sum.outage.String(); got != "for 400ms by the kill" {
		t.Errorf("interrupted %s", got)
	}
	l.sent = append(l.sent, lost(5500, nil))
	if got := l.tally().outage.String(); got != "for 500ms by the kill" {
		t.Errorf("with a later loss, interrupted %s", got)
	}
	l.sent = append(l.sent, arrived("c", 4000, 4001))
	if got := l.tally().outage.stuck; got != "c" {
		t.Errorf("the engine that never came back is %q", got)
	}
	l.killBegan = time.Time{}
	if sum := l.tally(); sum.missedSteady != 5 || sum.missedAtKill != 0 {
		t.Errorf("with no kill, got %+v", sum)
	}
}
