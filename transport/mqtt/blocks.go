package mqtt

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/switchyard/switchyard/transport/driver"
)

const (
	defaultHeartbeat = 10 * time.Second
	// defaultMaxPayload leaves room for the topic in the embedded server's 1 MiB.
	defaultMaxPayload = 1_000_000
	// largestBody is what fits in the protocol's largest packet beside a topic.
	largestBody = 255 << 20
)

// TransportBlock is the mqtt block of a transport.
type TransportBlock struct {
	// ClientID names the publishing connection, for brokers that tie
	// permissions to it. No two processes may share one. Default: a random id.
	ClientID string `yaml:"client_id"`
	// Heartbeat is how long a connection may be silent before it counts as
	// lost, in whole seconds. Default: 10s.
	Heartbeat time.Duration `yaml:"heartbeat"`
	// MaxPayload is the largest payload that the broker takes. MQTT 3.1.1 cannot
	// ask, and a larger one would cost the connection. Default: 1,000,000.
	MaxPayload int `yaml:"max_payload"`
	// Will is the Last Will of the publishing connection.
	Will *Will `yaml:"will"`
}

// A Will is what the broker publishes, at QoS 1, when a connection ends in any
// way but a polite Close.
type Will struct {
	// Topic is a whole MQTT topic, such as pets/collar-7/status.
	Topic string `yaml:"topic"`
	// Payload is sent as it is, whatever the format of the channel.
	Payload string `yaml:"payload"`
	// Retain makes the broker keep the message for new subscribers.
	Retain bool `yaml:"retain"`
	// Online, if set, is published in the same way on every connect, so that a
	// will that fired during an outage does not remain the last word.
	Online string `yaml:"online"`
}

// ChannelBlock is the mqtt block of a channel.
type ChannelBlock struct {
	// QoS is 1, or 0 on an at-most-once channel, where 0 is also the default.
	QoS *int `yaml:"qos"`
	// Retain makes the broker keep each topic's last message for new
	// subscribers. An empty payload removes it.
	Retain bool `yaml:"retain"`
	// KeepSpaces sends a space in a topic as it is rather than as %20, to reach
	// devices with one in their name. The embedded server cannot take it.
	KeepSpaces bool `yaml:"keep_spaces"`
}

// SubscriptionBlock is the mqtt block of a subscription.
type SubscriptionBlock struct {
	// ClientID names the persistent session. Default: derived from the
	// subscription's address, as in switchyard-s-vitals_work for vitals.work.
	ClientID string `yaml:"client_id"`
	// QoS is 1, the default, or 0 where delivery is at-most-once.
	QoS *int `yaml:"qos"`
	// Unsubscribe lists MQTT filters, such as pets/#, that an earlier
	// configuration left in the session.
	Unsubscribe []string `yaml:"unsubscribe"`
}

// Driver returns "mqtt".
func (TransportBlock) Driver() string { return name }

// Driver returns "mqtt".
func (ChannelBlock) Driver() string { return name }

// Driver returns "mqtt".
func (SubscriptionBlock) Driver() string { return name }

// transportSettings returns t's block, checked and with its defaults.
func transportSettings(t *driver.Transport) (TransportBlock, error) {
	b, err := driver.Decode[TransportBlock](t.Blocks)
	errs := []error{err, checkText("mqtt.client_id", b.ClientID)}
	b.Heartbeat, b.MaxPayload = cmp.Or(b.Heartbeat, defaultHeartbeat), cmp.Or(b.MaxPayload, defaultMaxPayload)
	if b.Heartbeat < time.Second || b.Heartbeat > math.MaxUint16*time.Second || b.Heartbeat%time.Second != 0 {
		errs = append(errs, fmt.Errorf("mqtt.heartbeat is %s; use whole seconds from 1s to 18h", b.Heartbeat))
	}
	if b.MaxPayload < 0 || b.MaxPayload > largestBody {
		errs = append(errs, fmt.Errorf("mqtt.max_payload is %d; use 1 to 255MiB", b.MaxPayload))
		b.MaxPayload = defaultMaxPayload
	}
	if w := b.Will; w != nil {
		errs = append(errs, checkName("mqtt.will.topic", w.Topic))
		if limit := min(b.MaxPayload, math.MaxUint16); max(len(w.Payload), len(w.Online)) > limit {
			errs = append(errs, fmt.Errorf("a payload in mqtt.will is longer than %d bytes; shorten it", limit))
		}
	}
	return b, errors.Join(errs...)
}

// A channel is a driver.Channel in MQTT's terms.
type channel struct {
	namespace
	qos    byte
	retain bool
}

func channelSettings(c *driver.Channel) (channel, error) {
	b, err := driver.Decode[ChannelBlock](c.Blocks)
	ch := channel{namespace: namespace{keepSpaces: b.KeepSpaces}, retain: b.Retain}
	errs := []error{err}
	if c.Address != "" {
		ch.prefix = strings.TrimSuffix(c.Address, "/") + "/"
		errs = append(errs, checkName("address", c.Address))
	}
	if strings.Contains(c.Address, " ") && !b.KeepSpaces {
		errs = append(errs, fmt.Errorf("address %.300q holds a space, which not every broker takes; if yours does, set mqtt.keep_spaces", c.Address))
	}
	if strings.HasPrefix(ch.prefix, "$share/") {
		errs = append(errs, errors.New("address starts with $share, which strands messages with members that are offline; bridge to a transport with shared queues instead"))
	}
	if b.QoS != nil || !c.AtMostOnce {
		ch.qos, err = qosOf(b.QoS, c.AtMostOnce)
		errs = append(errs, err)
	}
	return ch, within("channel", c.Name, errs)
}

// A session is what a receiver asks of the broker.
type session struct {
	selection
	clientID    string
	qos         byte
	unsubscribe []string
}

func subscriptionSettings(s *driver.Subscription) (session, error) {
	if s.Channel == nil {
		return session{}, fmt.Errorf("subscription %q: MQTT has no queues to lend; set failures: to a durable transport", s.Name)
	}
	ch, _ := channelSettings(s.Channel) // its faults are reported with the channel
	b, blockErr := driver.Decode[SubscriptionBlock](s.Blocks)
	qos, qosErr := qosOf(b.QoS, s.Channel.AtMostOnce)
	sel, topicsErr := ch.selecting(s.Topics)
	id := cmp.Or(b.ClientID, sessionID(s.Address))
	errs := []error{blockErr, qosErr, topicsErr, checkText("mqtt.client_id", id)}
	for _, filter := range b.Unsubscribe {
		errs = append(errs, checkFilter("mqtt.unsubscribe", filter))
		if slices.Contains(sel.filters, filter) {
			errs = append(errs, fmt.Errorf("mqtt.unsubscribe holds %.300q, which topics still needs; remove it from one of them", filter))
		}
	}
	return session{selection: sel, clientID: id, qos: qos, unsubscribe: b.Unsubscribe}, within("subscription", s.Name, errs)
}

func qosOf(qos *int, atMostOnce bool) (byte, error) {
	switch {
	case qos == nil || *qos == 1:
		return 1, nil
	case *qos != 0:
		return 1, fmt.Errorf("mqtt.qos is %d; use 1, with an idempotent handler if repeats matter, or 0", *qos)
	case !atMostOnce:
		return 1, errors.New("mqtt.qos 0 loses messages; use 1, or accept the loss with delivery: at-most-once on the channel")
	}
	return 0, nil
}

// within joins errs, each with the name of what it is about.
func within(kind, name string, errs []error) error {
	for i, err := range errs {
		if err != nil {
			errs[i] = fmt.Errorf("%s %q: %w", kind, name, err)
		}
	}
	return errors.Join(errs...)
}
