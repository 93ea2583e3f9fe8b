package amqp

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/switchyard/switchyard/transport/driver"
)

const driverName = "amqp"

// TransportBlock is the amqp block of a transport.
type TransportBlock struct {
	// Heartbeat is in whole seconds. A connection that is silent for two of
	// them is lost. The default is the URL's ?heartbeat=, or else 5s.
	Heartbeat time.Duration `yaml:"heartbeat"`
	// Auth is "plain" (the default) for a username and password, or "external"
	// to log in with the TLS client certificate.
	Auth string `yaml:"auth"`
	// ConnectionName labels the connections in RabbitMQ's management tools.
	// The default is the name of the transport.
	ConnectionName string `yaml:"connection_name"`
	// QueueType is the default for [SubscriptionBlock.QueueType].
	QueueType string `yaml:"queue_type"`
	// MaxMessageSize repeats the broker's setting of that name, which a client
	// cannot ask for. The default is 16 MiB.
	MaxMessageSize int `yaml:"max_message_size"`
	// ConsumerTimeout repeats the broker's setting of that name. The default is 30m.
	ConsumerTimeout time.Duration `yaml:"consumer_timeout"`
}

// ChannelBlock is the amqp block of a channel. It has no settings.
type ChannelBlock struct{}

// SubscriptionBlock is the amqp block of a subscription.
type SubscriptionBlock struct {
	// QueueType is "quorum" (the default) or "classic", which is neither
	// replicated nor counts deliveries. Rungs and the parking lot are quorum
	// queues either way.
	QueueType string `yaml:"queue_type"`
	// PartitionBy is where partitions look for the correlation id: "header"
	// (the default), or "property" for publishers that set nothing else.
	PartitionBy string `yaml:"partition_by"`
}

// Driver returns "amqp".
func (TransportBlock) Driver() string { return driverName }

// Driver returns "amqp".
func (ChannelBlock) Driver() string { return driverName }

// Driver returns "amqp".
func (SubscriptionBlock) Driver() string { return driverName }

const (
	quorum, classic      = "quorum", "classic"
	plain, external      = "plain", "external"
	byHeader, byProperty = "header", "property"

	defaultHeartbeat = 5 * time.Second
	maxHeartbeat     = time.Hour
)

// transportSettings returns t's block with the defaults filled in, but for
// Heartbeat, which each URL may set.
func transportSettings(t *driver.Transport) (TransportBlock, error) {
	b, err := driver.Decode[TransportBlock](t.Blocks)
	errs := []error{
		err,
		choose("auth", &b.Auth, plain, external),
		choose("queue_type", &b.QueueType, quorum, classic),
	}
	if b.Heartbeat < 0 || b.Heartbeat > maxHeartbeat || b.Heartbeat%time.Second != 0 {
		errs = append(errs, fmt.Errorf("amqp heartbeat is %v; use whole seconds, from 1s to 1h", b.Heartbeat))
	}
	if b.MaxMessageSize < 0 || b.ConsumerTimeout < 0 {
		errs = append(errs, errors.New("amqp max_message_size and consumer_timeout cannot be negative; use the values in rabbitmq.conf"))
	}
	b.ConnectionName = cmp.Or(b.ConnectionName, t.Name)
	b.MaxMessageSize = cmp.Or(b.MaxMessageSize, 16<<20)
	b.ConsumerTimeout = cmp.Or(b.ConsumerTimeout, 30*time.Minute)
	return b, errors.Join(errs...)
}

func subscriptionSettings(s *driver.Subscription, t TransportBlock) (SubscriptionBlock, error) {
	b, err := driver.Decode[SubscriptionBlock](s.Blocks)
	b.QueueType = cmp.Or(b.QueueType, t.QueueType)
	err = errors.Join(err,
		choose("queue_type", &b.QueueType, quorum, classic),
		choose("partition_by", &b.PartitionBy, byHeader, byProperty))
	return b, err
}

// choose makes value one of two words, in any letter case.
func choose(key string, value *string, usual, other string) error {
	given := *value
	*value = cmp.Or(strings.ToLower(strings.TrimSpace(given)), usual)
	if *value != usual && *value != other {
		*value = usual
		return fmt.Errorf("amqp %s is %.40q; use %s or %s", key, given, usual, other)
	}
	return nil
}
