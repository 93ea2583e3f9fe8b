package amqp_test

import (
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/transport"
	"github.com/switchyard/switchyard/transport/amqp"
	"github.com/switchyard/switchyard/transport/driver"
)

// theirKey would be no valid topic on a channel of ours.
const theirKey = "EU west/#1..new"

// A foreignExchange is bound so as to take theirKey in the region eu, and no stray.
type foreignExchange struct {
	kind, name string
	args       amqp091.Table
	binding    string // the same, as a subscription's settings
}

var foreignExchanges = []foreignExchange{
	{kind: "direct", name: "Their Direct", binding: fmt.Sprintf("topics: [%q]", theirKey)},
	{kind: "topic", name: "their/topic", binding: `topics: ["#.new"]`},
	{kind: "fanout", name: "their.fanout"},
	{kind: "headers", name: "theirHeaders", args: amqp091.Table{"region": "eu"}, binding: "amqp: {bind_headers: {x-match: any, region: eu, tier: gold}}"},
	{kind: "default"},
}

func openFile(t *testing.T, file string) *service {
	t.Helper()
	config, err := broker.ParseConfig("test.yaml", []byte(file))
	must(t, err)
	b, err := broker.Open(patient(t), config, broker.Options{Drivers: []driver.Driver{amqp.Driver{}}, Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { must(t, b.Close(patient(t))) })
	return &service{Broker: b, t: t}
}

func TestEveryTypeOfExchangeKeepsItsNamesAndRoutingKeys(t *testing.T) {
	t.Parallel()
	address := newVHost(t).URL()
	for _, x := range foreignExchanges {
		t.Run(x.kind, func(t *testing.T) {
			ch, queue := foreign(t, address), "their "+x.kind+" queue"
			if x.name == "" {
				queue = theirKey
			}
			_, err := ch.QueueDeclare(queue, true, false, false, false, nil)
			must(t, err)
			if x.name != "" {
				must(t, ch.ExchangeDeclare(x.name, x.kind, false, false, false, false, nil))
				must(t, ch.QueueBind(queue, theirKey, x.name, false, x.args))
			}
			file := fmt.Sprintf(`
transports: {main: {url: %q}}
channels: {events: {address: %q, declare: false, unroutable: error}}
subscriptions:
  work: {channel: events, delivery: at-most-once, `, address, x.name)
			wanted := envelope.Envelope{ID: "wanted", Topic: theirKey, Headers: map[string]string{"region": "eu"}}
			publish := func(s *service) {
				if x.kind != "fanout" {
					stray := envelope.Envelope{ID: "stray", Topic: "other", Headers: map[string]string{"region": "us"}}
					if err := s.Publish(patient(t), "events", stray); !errors.Is(err, transport.ErrUnroutable) {
						t.Errorf("a message that matches no binding gave %v", err)
					}
				}
				must(t, s.Publish(patient(t), "events", wanted))
			}
			expect := func(got <-chan envelope.Envelope, id string) {
				if e := next(t, got); e.ID != id || e.Topic != theirKey {
					t.Errorf("got %q on %q, want %q", e.ID, e.Topic, id)
				}
			}

			attached := openFile(t, file+fmt.Sprintf("address: %q, declare: false}", queue))
			publish(attached)
			if d, ok, err := ch.Get(queue, true); !ok || d.MessageId != "wanted" || d.Exchange != x.name || d.RoutingKey != theirKey {
				t.Errorf("their queue has %q from %q with the key %q (%v)", d.MessageId, d.Exchange, d.RoutingKey, err)
			}
			must(t, ch.Publish(x.name, theirKey, false, false, amqp091.Publishing{MessageId: "theirs", Headers: amqp091.Table{"region": "eu"}}))
			expect(attached.subscribe(nil), "theirs")

			if x.name != "" { // nothing can be bound to the default exchange
				bound := openFile(t, file+fmt.Sprintf("address: our-%s, %s}", x.kind, x.binding))
				publish(bound)
				expect(bound.subscribe(nil), "wanted")
			}
		})
	}
}

func TestSettingsForForeignExchangesAreChecked(t *testing.T) {
	t.Parallel()
	for want, more := range map[string]settings{
		"cannot select by topic":        {channel: "amqp: {exchange_type: Fanout}"},
		"use topic or fanout":           {channel: "amqp: {exchange_type: direct}"},
		"has a meaning of its own":      {channel: "amqp: {type_header: correlation_id}"},
		"declare: false on the channel": {subscription: "amqp: {bind_headers: {region: eu}}"},
	} {
		_, err := tryOpen(t, newVHost(t).URL(), more)
		wantText(t, err, want)
	}
}
