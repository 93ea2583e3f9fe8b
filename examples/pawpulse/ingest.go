package main

import "context"

type ingestCommand struct{}

// Run needs no handler: the bridges of switchyard.yaml forward each message
// undecoded, and ack it to MQTT only once the other broker has confirmed it.
func (ingestCommand) Run(ctx context.Context, a *app) error {
	config, err := a.config()
	if err != nil {
		return err
	}
	b, err := a.open(ctx, config, report{out: a.out}.event)
	if err != nil {
		return err
	}
	if _, err := b.StartBridges(ctx); err != nil {
		return err
	}
	a.out.eventf("", "ingest is ready: %s", addresses(b))
	<-ctx.Done()
	return nil
}
