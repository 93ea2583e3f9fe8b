package main

import (
	"context"
	"errors"
	"time"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/dispatch"
	"github.com/switchyard/switchyard/examples/transit/internal/messages"
	"github.com/switchyard/switchyard/internal/archive"
)

// The archiver's subscriptions.
const archivedReports, archivedPositions = "archive.realtime", "archive.inference"

type archiverCommand struct {
	Dir string `required:"" placeholder:"DIR" help:"Folder of the archive, made if it is missing."`
}

func (a *archiverCommand) Run(ctx context.Context, c *cli) error { return c.alone(ctx, a.serve) }

func (a *archiverCommand) serve(ctx context.Context, b *broker.Broker, ready func(string)) (err error) {
	files, err := archive.NewWriter(a.Dir, archive.Rotation{Bytes: 128 << 20, Every: time.Hour})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, files.Close()) }()

	subscriptions, d := b.Config().Subscriptions, dispatch.New()
	dispatch.HandleOther(d, func(_ context.Context, m *dispatch.Message[[]byte]) error {
		batch, err := files.Append(subscriptions[m.Subscription].Channel, m.Envelope)
		if err == nil {
			// The ack waits for the disk and the worker does not, so many messages share a sync.
			m.Finally(func(ctx context.Context, _ error) error { return batch.Wait(ctx) })
		}
		return err
	})
	for _, name := range []string{archivedReports, archivedPositions} {
		consumer, subscribeErr := b.Subscribe(ctx, name, d)
		if subscribeErr != nil {
			return subscribeErr
		}
		defer func() { err = errors.Join(err, consumer.Stop(context.WithoutCancel(ctx))) }()
	}
	ready(a.Dir)
	select {
	case <-ctx.Done():
	case <-files.Done(): // the disk has failed, and Close says how
	}
	return nil
}

// readArchive calls found for each report and each position, with the report's UUID.
func readArchive(dir string, found func(channel, uuid string)) error {
	for entry, err := range archive.Read(dir, archive.Range{}) {
		switch {
		case errors.Is(err, archive.ErrTorn): // its archiver is running, or was killed
		case err != nil:
			return err
		case entry.Channel == messages.RealtimeChannel:
			found(entry.Channel, entry.ID)
		default:
			found(entry.Channel, entry.CausationID)
		}
	}
	return nil
}
