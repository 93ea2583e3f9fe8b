// Bank races two withdrawals from one account through two instances of a
// service, once for each way of keeping accounts, and prints what became of the money.
//
//	go run ./examples/bank demo
//	BROKER_URL=amqp://localhost STORE_URL=redis://localhost go run ./examples/bank demo
//
// It exits with status 1 if the money of a safe mode does not add up. The
// handlers are in accounts.go; the rest stages the race and audits it.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/switchyard/switchyard/examples/internal/stores"
)

type demoCommand struct {
	Races     int    `default:"50" help:"How many times each mode runs the race."`
	BrokerURL string `env:"BROKER_URL" placeholder:"URL" help:"amqp://, nats://, embedded: or memory:. Default: an embedded server in a temporary folder."`
	StoreURL  string `env:"STORE_URL" placeholder:"URL" help:"redis://, rediss://, nats://, embedded: or memory:. Default: an embedded server in a temporary folder."`
}

func main() {
	var cli struct {
		Demo demoCommand `cmd:"" help:"Run the race in every mode and print a table."`
	}
	kong.Parse(&cli, kong.Name("bank"), kong.Description("One account, many instances."), kong.UsageOnError())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := cli.Demo.run(ctx, os.Stdout, slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bank:", err)
		os.Exit(1)
	}
}

func (c demoCommand) run(ctx context.Context, out io.Writer, log *slog.Logger) error {
	if c.Races < 1 {
		return errors.New("--races must be at least 1")
	}
	folder, err := os.MkdirTemp("", "bank-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	embeddedURL := "embedded:" + (&url.URL{Path: filepath.ToSlash(folder)}).EscapedPath()

	store, release, err := stores.Open(ctx, cmp.Or(c.StoreURL, embeddedURL))
	if err != nil {
		return err
	}
	defer release()
	modes, err := runDemo(ctx, cmp.Or(c.BrokerURL, embeddedURL), store, c.Races, log)
	if err != nil {
		return err
	}
	return report(out, modes)
}
