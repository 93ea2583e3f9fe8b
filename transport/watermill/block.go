package watermill

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/switchyard/switchyard/internal/metadata"
	"github.com/switchyard/switchyard/transport/driver"
)

const (
	driverName = "watermill"

	defaultHeartbeat = 5 * time.Second
	maxConsumers     = 256
)

// TransportBlock is the watermill block of a transport.
type TransportBlock struct {
	// Heartbeat is how often the broker is asked for a sign of life, by AMQP's
	// heartbeat or by [Driver.Ping], in whole seconds. Default: 5s.
	Heartbeat time.Duration `yaml:"heartbeat"`
}

// ChannelBlock is the watermill block of a channel.
type ChannelBlock struct {
	// TypeHeader is a metadata key that also holds the message's type, such as
	// "name" for Watermill's CQRS component. Default: none.
	TypeHeader string `yaml:"type_header"`
}

// SubscriptionBlock is the watermill block of a subscription.
type SubscriptionBlock struct {
	// Consumers is how many times the subscription is subscribed to. Most
	// Pub/Subs deliver one message at a time to each, so more of them let
	// handlers run in parallel, and give up the order. Default: 1.
	Consumers int `yaml:"consumers"`
}

// Driver returns "watermill".
func (TransportBlock) Driver() string { return driverName }

// Driver returns "watermill".
func (ChannelBlock) Driver() string { return driverName }

// Driver returns "watermill".
func (SubscriptionBlock) Driver() string { return driverName }

// checkBlocks decodes every block. shared says whether consumers share messages.
func checkBlocks(t *driver.Transport, topology driver.Topology, shared bool) []error {
	block, err := driver.Decode[TransportBlock](t.Blocks)
	errs := []error{err}
	if block.Heartbeat < 0 || block.Heartbeat > time.Hour || block.Heartbeat%time.Second != 0 {
		errs = append(errs, fmt.Errorf("watermill heartbeat is %v; use whole seconds, from 1s to 1h", block.Heartbeat))
	}
	for _, c := range topology.Channels {
		block, err := driver.Decode[ChannelBlock](c.Blocks)
		if metadata.Reserved(block.TypeHeader) {
			err = fmt.Errorf("watermill type_header %q has a meaning of its own; choose another key", block.TypeHeader)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("channel %q: %w", c.Name, err))
		}
	}
	for _, s := range topology.Subscriptions {
		block, err := driver.Decode[SubscriptionBlock](s.Blocks)
		switch {
		case block.Consumers < 0 || block.Consumers > maxConsumers:
			err = fmt.Errorf("watermill consumers is %d; use 1 to %d", block.Consumers, maxConsumers)
		case block.Consumers > 1 && !shared:
			err = errors.New("watermill consumers is above 1, but this Pub/Sub does not share messages among consumers; remove the setting")
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("subscription %q: %w", s.Name, err))
		}
	}
	return errs
}

// The functions below ignore errors, which Check has reported.

func heartbeatOf(t *driver.Transport) time.Duration {
	block, _ := driver.Decode[TransportBlock](t.Blocks)
	return cmp.Or(block.Heartbeat, defaultHeartbeat)
}

func typeHeaderOf(c *driver.Channel) string {
	block, _ := driver.Decode[ChannelBlock](c.Blocks)
	return block.TypeHeader
}

func consumersOf(s *driver.Subscription) int {
	block, _ := driver.Decode[SubscriptionBlock](s.Blocks)
	return max(block.Consumers, 1)
}
