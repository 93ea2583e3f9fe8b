package transport

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/switchyard/switchyard/transport/driver"
)

// Depths counts the messages in a subscription's queues. A queue that its
// transport does not have, or cannot count, has a depth of -1.
type Depths struct {
	// Waiting may leave out the messages that consumers hold.
	Waiting  int         `json:"waiting"`
	Rungs    []RungDepth `json:"rungs"`
	Suspects int         `json:"suspects"`
	Parked   int         `json:"parked"`
}

// A RungDepth counts the messages that wait out one delay.
type RungDepth struct {
	Delay time.Duration `json:"delay_ns"`
	Depth int           `json:"depth"`
}

func (l *link) browser(ctx context.Context) (driver.Browser, error) {
	ctx, cancel := bounded(ctx, setupTimeout)
	defer cancel()
	c, err := l.await(ctx)
	if err != nil {
		return nil, err
	}
	if browser, ok := c.Conn.(driver.Browser); ok {
		return browser, nil
	}
	return nil, fmt.Errorf("transport %q cannot look into its queues", l.Name)
}

func (l *link) depth(ctx context.Context, q driver.Queue) (int, error) {
	browser, err := l.browser(ctx)
	if err != nil {
		return 0, err
	}
	return browser.Depth(ctx, q)
}

// Depths asks the brokers how many messages a subscription has, and where.
func (y *Yard) Depths(ctx context.Context, subscription string) (Depths, error) {
	depths := Depths{Waiting: -1, Suspects: -1, Parked: -1}
	s, err := y.subscription(subscription)
	if err != nil {
		return depths, err
	}
	var queues []driver.Queue
	if s.Lent != s.Own && s.channel.link.caps.Queues {
		queues = s.Own.Queues()
	}
	if s.failures != nil {
		queues = append(queues, s.Lent.Queues()...)
	}
	for _, q := range queues {
		l := s.failures
		if q.Subscription == s.Own {
			l = s.channel.link
		}
		n, err := l.depth(ctx, q)
		if err != nil {
			return depths, fmt.Errorf("counting the messages in %q: %w", q.Name(), err)
		}
		switch q.Kind {
		case driver.Work:
			depths.Waiting = max(depths.Waiting, 0) + n
		case driver.Rung:
			depths.Rungs = append(depths.Rungs, RungDepth{q.Delay, n})
		case driver.Suspects:
			depths.Suspects = n
		case driver.Parking:
			depths.Parked = n
		}
	}
	return depths, nil
}

// Drift returns a sentence for each difference between configuration and brokers.
func (y *Yard) Drift(ctx context.Context) ([]string, error) {
	ctx, cancel := bounded(ctx, setupTimeout)
	defer cancel()
	var drift []string
	for _, name := range slices.Sorted(maps.Keys(y.links)) {
		l := y.links[name]
		c, err := l.await(ctx)
		if err != nil {
			return drift, err
		}
		inspector, ok := c.Conn.(driver.Inspector)
		if !ok {
			continue
		}
		found, err := inspector.Drift(ctx, *l.topology.Load())
		if err != nil {
			return drift, fmt.Errorf("transport %q: %w", name, err)
		}
		for _, sentence := range found {
			drift = append(drift, fmt.Sprintf("transport %q: %s", name, sentence))
		}
	}
	return drift, nil
}

// Capabilities returns what a transport can do.
func (y *Yard) Capabilities(transport string) (driver.Capabilities, error) {
	l, err := lookUp(y.links, "transport", transport)
	if err != nil {
		return driver.Capabilities{}, err
	}
	return l.caps, nil
}

// Exposer returns a transport's present connection, or nil if it is down or exposes nothing.
func (y *Yard) Exposer(transport string) driver.Exposer {
	if l := y.links[transport]; l != nil {
		if c := l.state.Load().conn; c != nil {
			exposer, _ := c.Conn.(driver.Exposer)
			return exposer
		}
	}
	return nil
}
