package mqtt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"

	"github.com/switchyard/switchyard/transport/driver"
)

// A session that the broker drops this often, with no longer gap between, while
// the publisher stays connected, is being taken by another client.
const (
	evictionLoop = 3
	evictionGap  = time.Minute
)

// A conn is the publishing client, which every sender shares, and one more
// client for each receiver.
type conn struct {
	endpoint
	publisher *client
	logger    *slog.Logger
	workers   sync.WaitGroup

	mu        sync.Mutex
	closed    bool
	receivers map[*receiver]struct{}
	drops     map[string]streak // by client id
}

type streak struct {
	count int
	last  time.Time
}

func connect(ctx context.Context, e endpoint, events driver.Events) (driver.Conn, error) {
	options, will := paho.NewClientOptions(), e.settings.Will
	if will != nil {
		options.SetWill(will.Topic, will.Payload, 1, will.Retain)
	}
	publisher, err := e.open(ctx, publisherID(e.transport, e.settings), options)
	if err != nil {
		return nil, err
	}
	if err := publisher.connect(ctx); err != nil {
		return nil, err
	}
	if will != nil && will.Online != "" {
		token := publisher.call(func() paho.Token { return publisher.paho.Publish(will.Topic, 1, will.Retain, will.Online) })
		if err := publisher.await(ctx, token); err != nil {
			publisher.abort()
			return nil, fmt.Errorf("publishing mqtt.will.online: %w", err)
		}
	}
	c := &conn{
		endpoint: e, publisher: publisher, logger: cmp.Or(e.transport.Logger, slog.New(slog.DiscardHandler)),
		receivers: map[*receiver]struct{}{}, drops: map[string]streak{},
	}
	c.workers.Go(func() { c.reportLoss(events) })
	return c, nil
}

func (c *conn) reportLoss(events driver.Events) {
	<-c.publisher.life.Done()
	c.mu.Lock()
	closed := c.closed
	c.mu.Unlock()
	if closed {
		return
	}
	err := c.publisher.reason()
	if errors.Is(err, errDropped) && c.settings.ClientID != "" {
		err = fmt.Errorf("%w; if this repeats, two instances share the transport's mqtt.client_id and evict each other", err)
	}
	events.Lost(err)
}

// Declare has nothing to do: topics need no declaring, and connecting to a
// subscription's session would evict its owner.
func (c *conn) Declare(context.Context, driver.Topology) error { return nil }

func (c *conn) Sender(_ context.Context, to driver.Target, outcomes driver.Outcomes) (driver.Sender, error) {
	if to.Channel == nil {
		return nil, driver.Permanent(errors.New("MQTT has no queues to send to"))
	}
	ch, err := channelSettings(to.Channel)
	if err != nil {
		return nil, driver.Permanent(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errClosed
	}
	s := newSender(c.publisher, ch, c.settings.MaxPayload, outcomes)
	c.workers.Go(s.confirmLoop)
	return s, nil
}

func (c *conn) Receiver(ctx context.Context, from driver.Queue, prefetch int) (driver.Receiver, error) {
	if from.Kind != driver.Work {
		return nil, driver.Permanent(errors.New("MQTT has no queues for failed messages"))
	}
	s, err := subscriptionSettings(from.Subscription)
	if err != nil {
		return nil, driver.Permanent(err)
	}
	logger := c.logger.With("subscription", from.Subscription.Name, "client_id", s.clientID)
	return c.start(ctx, &receiver{session: s, logger: logger, inbox: newInbox(max(prefetch, 1))})
}

// Watch implements [driver.Watcher] with a clean session at QoS 0.
func (c *conn) Watch(ctx context.Context, on *driver.Channel, pattern string) (driver.Receiver, error) {
	ch, err := channelSettings(on)
	if err != nil {
		return nil, driver.Permanent(err)
	}
	sel, err := ch.selecting([]string{pattern})
	if err != nil {
		return nil, driver.Permanent(err)
	}
	s := session{selection: sel, clientID: watcherID()}
	return c.start(ctx, &receiver{session: s, logger: c.logger, inbox: newInbox(0), watching: true})
}

func (c *conn) start(ctx context.Context, r *receiver) (driver.Receiver, error) {
	// The handler is in place first: a session's backlog follows the login at once.
	options := paho.NewClientOptions().SetCleanSession(r.watching).SetAutoAckDisabled(true).SetDefaultPublishHandler(r.arrive)
	r.backlogged = make(chan struct{}, 1)
	ctx, cancel := context.WithCancel(ctx) // also ends when the conn is closed or lost
	defer cancel()
	defer context.AfterFunc(c.publisher.life, cancel)()
	var err error
	if r.client, err = c.open(ctx, r.clientID, options); err == nil {
		err = r.client.connect(ctx)
	}
	if err == nil {
		if err = c.adopt(r); err == nil {
			err = r.subscribe(ctx)
		}
		if err != nil {
			r.client.abort()
		}
	}
	switch {
	case err == nil:
		return r, nil
	case c.publisher.life.Err() != nil:
		return nil, c.publisher.reason()
	}
	return nil, err
}

func (c *conn) adopt(r *receiver) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return errClosed
	}
	c.receivers[r] = struct{}{}
	c.workers.Go(func() {
		<-r.client.life.Done()
		r.client.wait()
		c.ended(r)
	})
	return nil
}

// ended forgets r, and names an eviction loop. MQTT 3.1.1 gives no reason for
// closing a connection, so only the pattern tells.
func (c *conn) ended(r *receiver) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.receivers, r)
	if r.watching || !errors.Is(r.client.err(), errDropped) || c.publisher.life.Err() != nil {
		return
	}
	s := c.drops[r.clientID]
	if time.Since(s.last) > evictionGap {
		s.count = 0
	}
	c.drops[r.clientID] = streak{count: s.count + 1, last: time.Now()}
	if s.count+1 == evictionLoop {
		r.logger.Error("eviction loop: the MQTT broker keeps closing this subscription's connection, as it does when two instances " +
			"share a client id; run one instance, or give each its own mqtt.client_id")
	}
}

// As implements [driver.Exposer] for a *paho.Client.
func (c *conn) As(target any) bool {
	p, ok := target.(*paho.Client)
	if ok {
		*p = c.publisher.paho
	}
	return ok
}

func (c *conn) Close(ctx context.Context) error {
	c.mu.Lock()
	c.closed = true
	receivers := slices.Collect(maps.Keys(c.receivers))
	c.mu.Unlock()
	var closing sync.WaitGroup
	for _, r := range receivers {
		closing.Go(func() { _ = r.Close(ctx) })
	}
	c.publisher.close(ctx)
	closing.Wait()
	c.workers.Wait()
	return nil
}
