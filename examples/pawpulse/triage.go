package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/switchyard/switchyard/transport"
)

type triageCommand struct {
	Subscription string `default:"vitals.work" enum:"vitals.work,pets.ingest,alerts.notify" help:"Whose parking lot: ${enum}."`

	List   listCommand   `cmd:"" default:"1" help:"List what is parked, and leave it there. This is what triage alone does."`
	Replay replayCommand `cmd:"" help:"Send what is parked back to be tried again."`
}

func (t *triageCommand) lot(ctx context.Context, a *app) (*transport.ParkingLot, error) {
	config, err := a.config()
	if err != nil {
		return nil, err
	}
	if t.Subscription != ingestQueue {
		config = withoutCollars(config)
	}
	b, err := a.open(ctx, config, nil)
	if err != nil {
		return nil, err
	}
	return b.Parking(t.Subscription)
}

type listCommand struct{}

func (listCommand) Run(ctx context.Context, a *app, t *triageCommand) error {
	lot, err := t.lot(ctx, a)
	if err != nil {
		return err
	}
	n := 0
	for p, err := range lot.List(ctx) {
		if err != nil {
			return err
		}
		n++
		a.out.linef("%s on %s", p.ID, p.Topic)
		a.out.linef("  reason:   %s", p.Error)
		a.out.linef("  attempts: %d", p.Attempts)
		a.out.linef("  body:     %.2000s", p.Body)
	}
	a.out.linef("%d parked", n)
	return nil
}

type replayCommand struct {
	IDs  []string `arg:"" optional:"" name:"id" help:"The messages to replay, as triage lists them (default: all)."`
	Body *string  `help:"A corrected body, for one message."`
}

func (r replayCommand) Run(ctx context.Context, a *app, t *triageCommand) error {
	var options transport.ReplayOptions
	if r.Body != nil {
		if len(r.IDs) != 1 {
			return errors.New("--body corrects one message; give its id too")
		}
		options.Body = []byte(*r.Body)
	}
	lot, err := t.lot(ctx, a)
	if err != nil {
		return err
	}
	n, err := lot.Replay(ctx, transport.Selection{All: len(r.IDs) == 0, IDs: r.IDs}, options)
	a.out.linef("%d replayed", n)
	if err == nil && n == 0 && len(r.IDs) > 0 {
		return fmt.Errorf("nothing is parked under %q; triage lists the ids", r.IDs)
	}
	return err
}
