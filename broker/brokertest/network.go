package brokertest

import (
	"context"
	"net/url"
	"sync"
	"sync/atomic"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/memory"
)

// A network is the memory driver with receivers that can be watched, and that misbehave on demand.
type network struct {
	memory.Driver
	faults *faults
	config func() broker.Config

	finished atomic.Int64  // deliveries, each counted before its queue forgets it
	changed  chan struct{} // signalled after that

	mu        sync.Mutex
	receivers map[*receiver]bool
}

func newNetwork(options Options, config func() broker.Config) *network {
	return &network{
		faults: &faults{Options: options, seen: map[string]int{}}, config: config,
		changed: make(chan struct{}, 1), receivers: map[*receiver]bool{},
	}
}

func (n *network) signal() {
	select {
	case n.changed <- struct{}{}:
	default:
	}
}

// idle reports whether the subscriptions that are being consumed have nothing left.
func (n *network) idle() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for r := range n.receivers {
		if r.conn.Unfinished(r.queue.Subscription) > 0 {
			return false
		}
	}
	return true
}

func (n *network) Connect(ctx context.Context, t *driver.Transport, u *url.URL, events driver.Events) (driver.Conn, error) {
	c, err := n.Driver.Connect(ctx, t, u, events)
	if err != nil {
		return nil, err
	}
	return &conn{memoryConn: c.(memoryConn), network: n}, nil
}

type memoryConn interface {
	driver.Conn
	driver.Browser
	driver.Watcher
	driver.Inspector
	Unfinished(*driver.Subscription) int
}

type conn struct {
	memoryConn
	network *network
}

// Declare also stands in for whoever would declare what says declare: false.
func (c *conn) Declare(ctx context.Context, topology driver.Topology) error {
	var all driver.Topology
	for _, existing := range topology.Channels {
		channel := *existing
		channel.Existing = false
		all.Channels = append(all.Channels, &channel)
	}
	for _, existing := range topology.Subscriptions {
		subscription := *existing
		subscription.Existing, subscription.FailuresExist = false, false
		all.Subscriptions = append(all.Subscriptions, &subscription)
	}
	return c.memoryConn.Declare(ctx, all)
}

func (c *conn) Receiver(ctx context.Context, from driver.Queue, prefetch int) (driver.Receiver, error) {
	inner, err := c.memoryConn.Receiver(ctx, from, prefetch)
	if err != nil {
		return nil, err
	}
	config := c.network.config()
	s := config.Subscriptions[from.Subscription.Name]
	r := &receiver{
		inner: inner, conn: c, queue: from, origins: map[uint64]*origin{}, mayReorder: !s.Ordered,
		mayRepeat: s.Delivery != broker.AtMostOnce && config.Channels[s.Channel].Delivery != broker.AtMostOnce,
	}
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.network.receivers[r] = true
	return r, nil
}
