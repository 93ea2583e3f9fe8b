package main

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"

	"github.com/switchyard/switchyard/transport/zeromq"
)

type forwarderCommand struct {
	In               address       `default:":5566" placeholder:"ADDR" help:"Where publishers connect (default: ${default})."`
	Out              address       `default:":5567" placeholder:"ADDR" help:"Where subscribers connect (default: ${default})."`
	QueueMessages    int           `placeholder:"N" help:"The most messages that wait for one subscriber; more are dropped (default: 50000)."`
	QueueBytes       byteSize      `placeholder:"SIZE" help:"The same in bytes (default: 64MiB)."`
	MaxFrame         byteSize      `placeholder:"SIZE" help:"The largest frame (default: 16MiB)."`
	Heartbeat        time.Duration `default:"1s" help:"The time between pings."`
	HandshakeTimeout time.Duration `default:"5s" help:"How long a new peer has to greet."`
	healthFlag
}

func (*forwarderCommand) Help() string {
	return `Reads no configuration. Runs until it is interrupted, and then prints its counters.

Example:

	switchyard forwarder --in :5566 --out :5567 --health 127.0.0.1:5568`
}

func (c *forwarderCommand) Run(ctx context.Context, a *app) error {
	forwarder, err := zeromq.StartForwarder(ctx, zeromq.ForwarderOptions{
		In: string(c.In), Out: string(c.Out), QueueMessages: c.QueueMessages, QueueBytes: int(c.QueueBytes), MaxFrame: int(c.MaxFrame),
		Heartbeat: c.Heartbeat, HandshakeTimeout: c.HandshakeTimeout, Logger: a.log,
	})
	if err != nil {
		return err
	}
	if err := errors.Join(c.serve(ctx, a, forwarder), forwarder.Close(context.WithoutCancel(ctx))); ctx.Err() == nil {
		return err
	} else if err != nil {
		a.log.Warn("stopped", "error", err) // at most once: the counters say what it cost
	}
	s := forwarder.Stats()
	return a.result(s, "received %d, sent %d, dropped %d, refused %d", s.Received, s.Sent, s.Dropped, s.Refused)
}

func (c *forwarderCommand) serve(ctx context.Context, a *app, f *zeromq.Forwarder) error {
	if err := exportStats(f); err != nil {
		return err
	}
	stopHealth, err := c.serveHealth(ctx, f)
	if err != nil {
		return err
	}
	defer stopHealth()
	addresses := map[string]string{"in": f.In().String(), "out": f.Out().String(), "url": f.URL()}
	if err := a.result(addresses, "forwarding from %s to %s, as %s", f.In(), f.Out(), f.URL()); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

// exportStats offers the forwarder's counters to OpenTelemetry.
func exportStats(f *zeromq.Forwarder) error {
	meter := otel.Meter("github.com/switchyard/switchyard/cmd/switchyard")
	var errs []error
	for name, read := range map[string]func(zeromq.Stats) uint64{
		"received": func(s zeromq.Stats) uint64 { return s.Received },
		"sent":     func(s zeromq.Stats) uint64 { return s.Sent },
		"dropped":  func(s zeromq.Stats) uint64 { return s.Dropped },
		"refused":  func(s zeromq.Stats) uint64 { return s.Refused },
	} {
		_, err := meter.Int64ObservableCounter("switchyard.forwarder."+name, metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			o.Observe(int64(read(f.Stats())))
			return nil
		}))
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
