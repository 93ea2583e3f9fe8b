// Transit moves the positions of a city's buses from HTTP posts, over ZeroMQ
// with a hot spare, to a data service and an archive.
//
//	go run ./examples/transit demo --duration 10s
//
// Each part is also a command of its own; see README.md.
package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	_ "time/tzdata" // the engines need a zone, and not every system has the files

	"github.com/alecthomas/kong"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/transport/amqp"
	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/zeromq"
)

//go:embed switchyard.yaml
var builtInConfig []byte

type cli struct {
	Config string `placeholder:"FILE" help:"Configuration file. Default: the built-in one, for ZeroMQ."`

	Demo        demoCommand        `cmd:"" help:"Run every part, kill the primary forwarder midway, and count the reports."`
	Forwarder   forwarderCommand   `cmd:"" help:"Join ZeroMQ publishers to subscribers."`
	Proxy       proxyCommand       `cmd:"" help:"Publish the reports that buses post."`
	Engine      engineCommand      `cmd:"" help:"Turn the reports of a share of the fleet into positions."`
	Data        dataCommand        `cmd:"" help:"Answer HTTP with each vehicle's position and predictions."`
	Archiver    archiverCommand    `cmd:"" help:"Record reports and positions."`
	Buses       busesCommand       `cmd:"" help:"Simulate buses that post to the proxy."`
	Predictions predictionsCommand `cmd:"" help:"Simulate an outside source of GTFS-realtime predictions."`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	var c cli
	command := kong.Parse(&c, kong.Name("transit"), kong.BindTo(ctx, (*context.Context)(nil)))
	command.FatalIfErrorf(command.Run())
}

func (c *cli) load() (broker.Config, error) {
	if c.Config == "" {
		return broker.ParseConfig("the built-in switchyard.yaml", builtInConfig)
	}
	return broker.LoadConfig(c.Config)
}

// A part works on its broker until ctx ends. It calls ready once it is at
// work, with its URL or else what it works on.
type part func(ctx context.Context, b *broker.Broker, ready func(where string)) error

// run gives the part a broker of its own, also in the demo.
func (p part) run(ctx context.Context, config broker.Config, options broker.Options, ready func(string)) error {
	options.Drivers = []driver.Driver{zeromq.Driver{}, new(amqp.Driver)}
	b, err := broker.Open(ctx, config, options)
	if err != nil {
		return err
	}
	return errors.Join(p(ctx, b, ready), b.Close(context.WithoutCancel(ctx)))
}

func (c *cli) alone(ctx context.Context, p part) error {
	config, err := c.load()
	if err != nil {
		return err
	}
	return p.run(ctx, config, broker.Options{Logger: slog.Default()}, announce)
}

const readyPrefix = "ready: "

func announce(where string) { fmt.Println(readyPrefix + where) }
