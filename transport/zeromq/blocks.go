package zeromq

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/switchyard/switchyard/transport/zeromq/internal/zmtp"
)

const name = "zeromq"

// TransportBlock is the zeromq block of a transport.
type TransportBlock struct {
	// ListenAll makes subscribers listen to every address of every URL at
	// once, so that they are at the spare before the publishers arrive.
	ListenAll bool `yaml:"listen_all"`
	// ResolveInterval is how often host names are looked up again. Default: 10s.
	ResolveInterval time.Duration `yaml:"resolve_interval"`
	// Heartbeat is the time between pings. A forwarder that misses five is
	// given up. Default: 1s.
	Heartbeat time.Duration `yaml:"heartbeat"`
	// HandshakeTimeout bounds dialling and greeting one address. Default: 5s.
	HandshakeTimeout time.Duration `yaml:"handshake_timeout"`
	// MaxFrame is the largest frame sent or accepted, in bytes. Default: 16 MiB.
	MaxFrame int `yaml:"max_frame"`
	// QueueMessages and QueueBytes bound what waits for each subscription,
	// and for each subscriber of a bound publisher. What does not fit is
	// dropped and counted. Defaults: 50,000 and 64 MiB.
	QueueMessages int `yaml:"queue_messages"`
	QueueBytes    int `yaml:"queue_bytes"`
}

// Driver returns "zeromq".
func (TransportBlock) Driver() string { return name }

// ChannelBlock is the zeromq block of a channel.
type ChannelBlock struct {
	// Separator stands between the address and the topic. Default: "/".
	Separator string `yaml:"separator"`
}

// Driver returns "zeromq".
func (ChannelBlock) Driver() string { return name }

// SubscriptionBlock is the zeromq block of a subscription.
type SubscriptionBlock struct {
	// QueueMessages and QueueBytes replace those of the [TransportBlock].
	QueueMessages int `yaml:"queue_messages"`
	QueueBytes    int `yaml:"queue_bytes"`
}

// Driver returns "zeromq".
func (SubscriptionBlock) Driver() string { return name }

func (b SubscriptionBlock) check() error {
	return errors.Join(positive("queue_messages", b.QueueMessages), positive("queue_bytes", b.QueueBytes))
}

// options checks b and fills in its defaults.
func (b TransportBlock) options(logger *slog.Logger) (zmtp.Options, error) {
	const frameCeiling = 512 << 20 // keeps a doubled buffer within a 32-bit int
	err := errors.Join(
		positive("resolve_interval", b.ResolveInterval), positive("heartbeat", b.Heartbeat),
		positive("handshake_timeout", b.HandshakeTimeout), positive("max_frame", b.MaxFrame),
		positive("queue_messages", b.QueueMessages), positive("queue_bytes", b.QueueBytes),
	)
	if b.MaxFrame > frameCeiling {
		err = errors.Join(err, fmt.Errorf("zeromq: max_frame is %d; use at most 512MiB", b.MaxFrame))
	}
	return zmtp.Options{
		MaxFrame:         cmp.Or(b.MaxFrame, 16<<20),
		QueueMessages:    cmp.Or(b.QueueMessages, 50_000),
		QueueBytes:       cmp.Or(b.QueueBytes, 64<<20),
		HandshakeTimeout: cmp.Or(b.HandshakeTimeout, 5*time.Second),
		Heartbeat:        cmp.Or(b.Heartbeat, time.Second),
		Logger:           cmp.Or(logger, slog.Default()),
	}, err
}

func positive[T int | time.Duration](key string, value T) error {
	if value < 0 {
		return fmt.Errorf("zeromq: %s is %v; make it positive, or leave it out for the default", key, value)
	}
	return nil
}
