// Package plan is a configuration with its defaults filled in and its names
// resolved: what package broker hands to package transport.
package plan

import (
	"log/slog"
	"time"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/internal/telemetry"
	"github.com/switchyard/switchyard/transport/driver"
)

// A Plan lists its parts in the order of their names.
type Plan struct {
	Transports    []*Transport
	Channels      []*Channel
	Subscriptions []*Subscription

	// AllowDown opens without the brokers that cannot be reached.
	AllowDown bool
	// Passive connects without declaring or checking anything.
	Passive   bool
	Logger    *slog.Logger
	Telemetry *telemetry.Telemetry
	// Locate puts the place of a configuration key in front of err.
	Locate func(err error, path ...string) error
}

// A Transport is a connection and its spool.
type Transport struct {
	driver.Transport
	Driver     driver.Driver
	Existing   bool
	SpoolDir   string // "" for no spool
	SpoolBytes int64
}

// A Channel adds to the driver's view what only the transport acts on.
type Channel struct {
	driver.Channel
	Transport      *Transport
	Format         envelope.Format
	FailUnroutable bool
	MaxBytes       int // 0 for the broker's limit
}

// A Subscription is consumed on its channel's transport, and keeps its failures
// on the same or another.
type Subscription struct {
	Channel *Channel
	// Own is its form on the channel's transport.
	Own *driver.Subscription
	// Failures is nil where they are only logged. Lent is its form there, and
	// is Own unless the queues are borrowed.
	Failures *Transport
	Lent     *driver.Subscription

	Type        string
	Retry       []time.Duration
	Concurrency int
	Prefetch    int
	Timeout     time.Duration
	Ordered     bool
	AtMostOnce  bool
}
