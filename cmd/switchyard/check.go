package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/transport"
	"github.com/switchyard/switchyard/transport/driver"
)

type checkCommand struct{}

func (*checkCommand) Help() string {
	return `Changes nothing, and is safe beside a running service. It fails if the file is wrong, a broker
cannot be reached, or a broker differs from the file by more than what the service will create.

Example:

	switchyard check --config orders.yaml`
}

// A subscriptionReport is what check found out about a subscription.
type subscriptionReport struct {
	Kind       string            `json:"kind"`
	Name       string            `json:"name"`
	Channel    string            `json:"channel"`
	Transport  string            `json:"transport"`
	Delivery   broker.Delivery   `json:"delivery"`
	Guarantees []string          `json:"guarantees"`
	Warnings   []string          `json:"warnings"`
	Depths     *transport.Depths `json:"depths"` // nil where the queues are missing
}

func (*checkCommand) Run(ctx context.Context, a *app) error {
	return a.withFile(ctx, scope{passive: true}, func(b *broker.Broker) error {
		drift, err := b.Drift(ctx)
		if err != nil {
			return err
		}
		config := b.Config()
		var reports []subscriptionReport
		for _, name := range names(config.Subscriptions) {
			report, err := reportOn(b, config, name)
			if err != nil {
				return err
			}
			if depths, err := b.Depths(ctx, name); err == nil {
				report.Depths = &depths
			} else if len(drift) == 0 {
				report.Warnings = append(report.Warnings, err.Error())
			}
			reports = append(reports, report)
		}
		if a.json {
			printCheckJSON(a.out, b.Health().Transports, reports, drift)
		} else {
			printCheck(a.out, b.Health().Transports, reports, drift)
		}
		return judge(a, config, drift)
	})
}

func isMissing(drift string) bool { return strings.HasSuffix(drift, " is missing") }

// judge fails on drift, unless it is only what the service's start will create
// or what this user may not compare.
func judge(a *app, config broker.Config, drift []string) error {
	declares := true
	for _, t := range config.Transports {
		declares = declares && *t.Declare
	}
	for _, c := range config.Channels {
		declares = declares && *c.Declare
	}
	for _, s := range config.Subscriptions {
		declares = declares && *s.Declare
	}
	serious := slices.DeleteFunc(slices.Clone(drift), func(d string) bool {
		return declares && isMissing(d) || strings.Contains(d, " cannot be compared: ")
	})
	if len(serious) > 0 {
		return fmt.Errorf("the brokers differ from %s in %s", a.configFile, counted(len(serious), "way"))
	}
	if slices.ContainsFunc(drift, isMissing) && !a.json {
		a.out.linef("The service creates what is missing when it starts, as does switchyard topology apply.")
	}
	return nil
}

func reportOn(b *broker.Broker, config broker.Config, name string) (subscriptionReport, error) {
	s := config.Subscriptions[name]
	channel := config.Channels[s.Channel]
	caps, err := b.Capabilities(channel.Transport)
	return subscriptionReport{
		Kind: "subscription", Name: name, Channel: s.Channel, Transport: channel.Transport, Delivery: s.Delivery,
		Guarantees: guarantees(s, channel, caps), Warnings: warnings(s, channel, caps),
	}, err
}

func guarantees(s broker.SubscriptionConfig, channel broker.ChannelConfig, caps driver.Capabilities) []string {
	var list []string
	add := func(format string, args ...any) { list = append(list, fmt.Sprintf(format, args...)) }
	switch {
	case !caps.Durable:
		add("gets only what is published while it is connected")
	case caps.DeclaresSubscriptions:
		add("keeps messages from its declaration on, until they are acked")
	default:
		add("keeps messages from its first start on, until they are acked")
	}
	switch {
	case caps.Shared:
		add("its instances share the work")
	case caps.Durable:
		add("has one instance; a second evicts the first")
	default:
		add("each instance gets every message")
	}
	if s.Partitions > 0 {
		add("one correlation id runs at a time across instances, by %s", counted(s.Partitions, "partition"))
	} else {
		add("one correlation id runs at a time within an instance")
	}
	lot := fmt.Sprintf("parked in %s on %s", s.Parking, s.Failures)
	switch {
	case s.Failures == "":
		add("a failure is logged and dropped")
	case len(s.Retry) == 0:
		add("a failure is %s at once", lot)
	case s.Ordered:
		add("a failure is retried in place after %s, then %s", strings.Join(delays(s.Retry), ", "), lot)
	default:
		add("a failure steps aside, is retried after %s, then %s", strings.Join(delays(s.Retry), ", "), lot)
	}
	if s.Failures != "" && caps.CountsDeliveries {
		add("a message that kills the process is parked")
	}
	if s.MaxDepth > 0 {
		add("holds at most %s; overflow: %s", counted(s.MaxDepth, "message"), s.Overflow)
	}
	return list
}

func warnings(s broker.SubscriptionConfig, channel broker.ChannelConfig, caps driver.Capabilities) []string {
	list := []string{}
	if s.MaxDepth == 0 && caps.Durable {
		if caps.RejectsOverflow || caps.ParksOverflow {
			list = append(list, "no max_depth: a backlog can grow until the broker is full")
		} else {
			list = append(list, "no max_depth, which this transport lacks: only the broker's own limits bound a backlog")
		}
	}
	if s.Failures != "" && caps.Durable && !caps.CountsDeliveries {
		list = append(list, "not every queue of this transport counts deliveries: in one that does not, a message that kills the process comes again for ever")
	}
	if s.Delivery == broker.AtLeastOnce && channel.Delivery == broker.AtMostOnce {
		list = append(list, "its channel is at-most-once: a message can be lost before it gets here")
	}
	if caps.Durable && !*channel.Persistent {
		list = append(list, "its channel has persistent: false: a restart of the broker can lose messages")
	}
	return list
}

func printCheckJSON(out *output, transports []transport.TransportHealth, reports []subscriptionReport, drift []string) {
	for _, t := range transports {
		out.json(struct {
			Kind string `json:"kind"`
			transport.TransportHealth
		}{"transport", t})
	}
	for _, r := range reports {
		out.json(r)
	}
	for _, d := range drift {
		out.json(map[string]string{"kind": "drift", "drift": d})
	}
}

func printCheck(out *output, transports []transport.TransportHealth, reports []subscriptionReport, drift []string) {
	rows := out.table("TRANSPORT", "DRIVER", "STATE", "ADDRESS")
	for _, t := range transports {
		rows.row(t.Name, t.Driver, strings.TrimSpace(string(t.State)+" "+t.Problem), t.Address)
	}
	rows.endSection()
	rows = out.table("SUBSCRIPTION", "CHANNEL", "DELIVERY", "WAITING", "RETRYING", "SUSPECTS", "PARKED")
	for _, r := range reports {
		rows.row(append([]string{r.Name, r.Channel, string(r.Delivery)}, depthCells(r.Depths)...)...)
	}
	rows.endSection()
	for _, r := range reports {
		out.linef("%s", r.Name)
		for _, text := range r.Guarantees {
			out.linef("  %s", text)
		}
		for _, text := range r.Warnings {
			out.linef("  warning: %s", text)
		}
		out.linef("")
	}
	for _, d := range drift {
		out.linef("drift: %s", d)
	}
	if len(drift) == 0 {
		out.linef("No drift.")
	}
}

func depthCells(d *transport.Depths) []string {
	cells := make([]string, 4)
	if d == nil {
		return cells
	}
	retrying := -1
	for _, rung := range d.Rungs {
		if rung.Depth >= 0 {
			retrying = max(retrying, 0) + rung.Depth
		}
	}
	for i, n := range []int{d.Waiting, retrying, d.Suspects, d.Parked} {
		if n >= 0 {
			cells[i] = strconv.Itoa(n)
		}
	}
	return cells
}
