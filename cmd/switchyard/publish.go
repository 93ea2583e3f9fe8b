package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/internal/ids"
	"github.com/switchyard/switchyard/transport"
)

type publishCommand struct {
	messageFlags
	ID string `placeholder:"ID" help:"The id of the one message that --body or --body-file gives (default: a new one)."`
}

func (*publishCommand) Help() string {
	return `Blank lines are skipped, and a pretty-printed JSON value is one message. Status 0 means that every
message was confirmed or spooled; otherwise the lines that were not are named.

Example:

	switchyard publish vitals vitals.collar-7.reading --type vitals.reading --body '{"tempC":38.5}'
	switchyard publish vitals vitals.collar-7.reading --type vitals.reading < readings.jsonl`
}

func (c *publishCommand) Validate() error {
	if c.ID != "" && !c.given() {
		return errors.New("--id names one message, so it needs --body or --body-file")
	}
	return c.messageFlags.Validate()
}

// A publishOutcome is a line of publish --json.
type publishOutcome struct {
	Line  int    `json:"line,omitempty"`
	ID    string `json:"id,omitempty"`
	Error string `json:"error,omitempty"`
}

func (c *publishCommand) Run(ctx context.Context, a *app) error {
	return a.withFile(ctx, scope{channels: []string{c.Channel}, spool: spoolIfFree}, func(b *broker.Broker) error {
		channel := b.Config().Channels[c.Channel]
		inputs, err := c.inputs(ctx, channel)
		if err != nil {
			return err
		}
		bar := newProgress("published", 0)
		if a.json {
			bar.besideResults()
		}
		sending, line := startPipeline(ctx, b, c.Timeout, bar)
		err = each(sending, inputs, func(in input) {
			e, outcome := c.envelope(in.body), publishOutcome{Line: in.first}
			if in.err == nil {
				e.ID = cmp.Or(c.ID, ids.New())
				outcome.ID = e.ID
			}
			m := pending{where: in.where(), err: in.err}
			if a.json {
				m.report = func(err error) {
					outcome.Error = errorText(err)
					if a.out.json(outcome); len(line.pending) == 0 && a.out.flush() != nil {
						line.stop(a.out.err)
					}
				}
			}
			line.publish(sending, c.Channel, e, m)
		})
		err = errors.Join(line.wait(), err)
		emptySpool(ctx, b, channel.Transport, c.Timeout)
		if !a.json {
			a.out.linef("published %s", counted(line.published, "message"))
		}
		return err
	})
}

// emptySpool gives a broker that is up the time to take what was spooled, and
// says what stays: after this process nobody may send it for a while.
func emptySpool(ctx context.Context, b *broker.Broker, name string, timeout time.Duration) {
	spool, err := b.Spool(name)
	if err != nil {
		return // there is none
	}
	if slices.ContainsFunc(b.Health().Transports, func(t transport.TransportHealth) bool { return t.Name == name && t.State == transport.StateUp }) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		_ = spool.Flush(ctx) // what is left is counted below
	}
	if waiting, refused := spooled(b, name); waiting+refused > 0 {
		notef("the spool holds %s; see switchyard spool list, and send them with switchyard spool flush", counted(waiting+refused, "message"))
	}
}
