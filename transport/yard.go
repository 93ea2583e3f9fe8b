package transport

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/switchyard/switchyard/internal/plan"
	"github.com/switchyard/switchyard/internal/yamlconf"
	"github.com/switchyard/switchyard/transport/internal/spool"
)

const (
	openTimeout  = 5 * time.Second  // how long Open tries when its context has no deadline
	flushTimeout = 10 * time.Second // and Close, for each of its steps
)

// A Yard is the running form of one configuration: its connections, channels
// and subscriptions. Only package broker can build one, so it is no part of the
// API and may change: applications use a broker.Broker.
type Yard struct {
	plan     *plan.Plan
	observer func(Event)
	links    map[string]*link
	channels map[string]*channel
	metrics  metric.Registration

	linkCtx, sendCtx       context.Context
	stopLinks, stopSending context.CancelFunc
	supervisors, senders   sync.WaitGroup

	adding sync.Mutex // one AddSubscription at a time

	mu            sync.Mutex
	subscriptions map[string]*subscription
	outboxes      []*outbox
	closing       bool
	closed        chan struct{}
}

// Open checks p against its drivers, connects and declares. Applications call broker.Open.
func Open(ctx context.Context, p *plan.Plan, observer func(Event)) (*Yard, error) {
	caps, err := check(p, p.Subscriptions)
	if err != nil {
		return nil, err
	}
	y := &Yard{
		plan: p, observer: observer, closed: make(chan struct{}),
		links: map[string]*link{}, channels: map[string]*channel{}, subscriptions: map[string]*subscription{},
	}
	y.linkCtx, y.stopLinks = context.WithCancel(context.Background())
	y.sendCtx, y.stopSending = context.WithCancel(context.Background())
	for _, t := range p.Transports {
		l := newLink(t, p.Passive)
		l.caps = caps[t]
		l.topology.Store(topologyOf(t, p.Channels, p.Subscriptions))
		y.openReplies(l)
		y.links[t.Name] = l
	}
	for _, c := range p.Channels {
		y.channels[c.Name] = y.newChannel(c)
	}
	for _, s := range p.Subscriptions {
		y.subscriptions[s.Own.Name] = y.newSubscription(s)
	}
	if err := y.start(ctx); err != nil {
		closing, cancel := afterwards(ctx)
		defer cancel()
		_ = y.Close(closing) // the first error is the one to report
		return nil, err
	}
	return y, nil
}

func (y *Yard) start(ctx context.Context) (err error) {
	for _, t := range y.plan.Transports {
		if t.SpoolDir == "" {
			continue
		}
		if y.links[t.Name].spool, err = spool.Open(t.SpoolDir, t.SpoolBytes); err != nil {
			return fmt.Errorf("transport %q: opening its spool: %w", t.Name, err)
		}
	}
	for _, inProcess := range []bool{true, false} {
		links := y.linksWhere(inProcess)
		for _, l := range links {
			y.supervisors.Go(func() { l.supervise(y.linkCtx) })
		}
		for _, l := range links {
			if err := l.awaitFirst(ctx, l.spool != nil || y.plan.AllowDown); err != nil {
				return fmt.Errorf("transport %q: %w", l.Name, err)
			}
		}
	}
	y.startSpoolers()
	y.metrics, err = y.registerMetrics()
	return err
}

func (y *Yard) linksWhere(inProcess bool) (links []*link) {
	for _, t := range y.plan.Transports {
		if l := y.links[t.Name]; l.caps.InProcess == inProcess {
			links = append(links, l)
		}
	}
	return links
}

// awaitFirst waits for the first connection. An optional link need only have tried.
func (l *link) awaitFirst(ctx context.Context, optional bool) error {
	_, hasDeadline := ctx.Deadline()
	began := time.Now()
	if optional { // a silent broker must not use up the service's own deadline
		limit := openTimeout
		if deadline, ok := ctx.Deadline(); ok {
			limit = min(limit, time.Until(deadline)/2)
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	for {
		s := l.state.Load()
		switch {
		case s.connects > 0:
			return nil
		case s.fatal != nil:
			return s.fatal
		case s.rounds > 0 && optional:
			return nil
		case s.rounds > 0 && !hasDeadline && time.Since(began) > openTimeout:
			return s.err
		}
		select {
		case <-s.changed:
		case <-ctx.Done():
			if optional && errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return nil
			}
			return fmt.Errorf("%w (gave up: %w)", s.err, ctx.Err())
		}
	}
}

func (y *Yard) startSpoolers() {
	for _, l := range y.links {
		if l.spool == nil || l.passive { // looking at a spool must not empty it
			continue
		}
		sizes := l.spool.Sizes()
		for _, c := range y.channels {
			if c.link == l {
				s := &spooler{c: c, o: c.outbox, spool: l.spool, wake: newSignal()}
				c.outbox.spooler, c.outbox.diverting = s, sizes[c.Name].Waiting > 0
				y.senders.Go(func() { s.run(y.sendCtx) })
				delete(sizes, c.Name)
			}
		}
		for name, size := range sizes {
			if size.Waiting > 0 {
				l.Logger.Warn("the spool keeps messages for a channel that this transport no longer has", "channel", name, "messages", size.Waiting)
			}
		}
	}
}

func lookUp[T any](all map[string]*T, kind, name string) (*T, error) {
	if found := all[name]; found != nil {
		return found, nil
	}
	return nil, fmt.Errorf("the configuration has no %s %q; %s", kind, name, yamlconf.Suggest(name, slices.Sorted(maps.Keys(all))))
}

func (y *Yard) channel(name string) (*channel, error) { return lookUp(y.channels, "channel", name) }

func (y *Yard) subscription(name string) (*subscription, error) {
	y.mu.Lock()
	defer y.mu.Unlock()
	return lookUp(y.subscriptions, "subscription", name)
}

func (y *Yard) allSubscriptions() []*subscription {
	y.mu.Lock()
	defer y.mu.Unlock()
	return slices.SortedFunc(maps.Values(y.subscriptions), func(a, b *subscription) int { return strings.Compare(a.name, b.name) })
}

// AddSubscription checks and declares one more subscription.
func (y *Yard) AddSubscription(ctx context.Context, p *plan.Subscription) error {
	y.adding.Lock()
	defer y.adding.Unlock()
	all := []*plan.Subscription{p}
	for _, s := range y.allSubscriptions() {
		all = append(all, s.Subscription)
	}
	if _, err := check(y.plan, all); err != nil {
		return err
	}
	ctx, cancel := bounded(ctx, setupTimeout)
	defer cancel()
	for _, t := range y.plan.Transports {
		added := topologyOf(t, y.plan.Channels, all[:1])
		if len(added.Subscriptions) == 0 || y.plan.Passive {
			continue
		}
		c, err := y.links[t.Name].await(ctx)
		if err == nil {
			err = c.Declare(ctx, *added)
		}
		if err != nil {
			return fmt.Errorf("declaring subscription %q: %w", p.Own.Name, err)
		}
	}
	for _, t := range y.plan.Transports {
		y.links[t.Name].topology.Store(topologyOf(t, y.plan.Channels, all))
	}
	s := y.newSubscription(p)
	y.mu.Lock()
	defer y.mu.Unlock()
	y.subscriptions[s.name] = s
	return nil
}
