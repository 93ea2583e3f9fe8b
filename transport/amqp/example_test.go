package amqp_test

import (
	"context"
	"fmt"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/transport/amqp"
	"github.com/switchyard/switchyard/transport/driver"
)

// Blocks can be given in Go as well as in a file. Open checks them before it connects.
func ExampleSubscriptionBlock() {
	config := broker.Config{
		Transports: map[string]broker.TransportConfig{"main": {URL: "amqp://localhost"}},
		Channels:   map[string]broker.ChannelConfig{"vitals": {}},
		Subscriptions: map[string]broker.SubscriptionConfig{
			"vitals.work": {Channel: "vitals", Blocks: driver.Blocks{amqp.SubscriptionBlock{QueueType: "stream"}}},
		},
	}
	_, err := broker.Open(context.Background(), config, broker.Options{Drivers: []driver.Driver{amqp.Driver{}}})
	fmt.Println(err)
	// Output: transports.main: subscription "vitals.work": amqp queue_type is "stream"; use quorum or classic
}
