package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/internal/ids"
	"github.com/switchyard/switchyard/internal/seam"
	"github.com/switchyard/switchyard/internal/telemetry"
	"github.com/switchyard/switchyard/transport/driver"
)

// requestTimeout is the deadline of a request whose context has none.
const requestTimeout = 30 * time.Second

// A caller makes a channel's requests. They share one reply path.
type caller struct {
	channel   *channel
	outbox    *outbox
	telemetry *telemetry.Operation

	mu    sync.Mutex
	calls map[string]*call // by the request's id, which is new for each
}

type call struct {
	path  *replyPath // that it was sent on; under the caller's mutex
	reply envelope.Envelope
	err   error
	done  chan struct{}
}

func newCaller(c *channel) *caller {
	k := &caller{channel: c, calls: map[string]*call{}, telemetry: c.yard.plan.Telemetry.Request(c.link.Driver.Name(), c.Name)}
	k.outbox = c.yard.newOutbox(outboxConfig{link: c.link, log: c.outbox.log, size: c.Window, open: k.openPath, once: true})
	return k
}

// Request sends e and returns the reply to it.
func (y *Yard) Request(ctx context.Context, channel string, e envelope.Envelope) (reply envelope.Envelope, err error) {
	c, err := y.channel(channel)
	if err != nil {
		return reply, because(ErrNotSent, err)
	}
	ctx, cancel := bounded(ctx, requestTimeout)
	defer cancel()
	e.ID = ids.New()
	e.Deadline, _ = ctx.Deadline()
	stamp(&e)
	run := seam.RunFrom(ctx)
	if run != nil {
		e = envelope.Consequence(e, run.Cause(), e.ID)
	}
	ctx, end := c.caller.telemetry.StartSend(ctx, &e, 1)
	if end != nil {
		defer func() { end(err) }()
	}
	telemetry.Inject(ctx, &e)
	if err := cmp.Or(c.check(&e), c.canRequest()); err != nil {
		return reply, because(ErrNotSent, err)
	}
	if run != nil {
		headers := map[string]string{seam.LanesHeader: run.Lend()}
		maps.Copy(headers, e.Headers)
		e.Headers = headers
	}
	return c.caller.call(ctx, e)
}

func (c *channel) canRequest() error {
	if c.Format != envelope.FormatEnvelope {
		return fmt.Errorf("format: %s has no room for a reply address; use a channel with format: envelope", c.Format)
	}
	return nil
}

func (k *caller) call(ctx context.Context, e envelope.Envelope) (envelope.Envelope, error) {
	c := &call{done: make(chan struct{})}
	k.mu.Lock()
	k.calls[e.ID] = c
	k.mu.Unlock()
	defer func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.calls, e.ID)
	}()

	r := newReceipt(k.outbox, k.channel.Name, 1)
	sent := &r.entries[0]
	sent.msg.Envelope, sent.id = e, e.ID
	k.outbox.admit(ctx, r)
	select {
	case <-c.done: // a reply can overtake the confirm
		return c.reply, c.err
	case <-r.done:
	case <-ctx.Done():
		k.outbox.abandon(r, ctx.Err())
	}
	// An unknown outcome means a broken path, and that ends the call itself.
	if sent.err != nil && (!errors.Is(sent.err, ErrUnknown) || errors.Is(sent.err, ErrClosed)) {
		return envelope.Envelope{}, sent.err
	}
	select {
	case <-c.done:
		return c.reply, c.err
	case <-ctx.Done():
		return envelope.Envelope{}, because(ErrUnknown, fmt.Errorf("no reply: %w", k.channel.link.explain(ctx.Err())))
	}
}

// end finishes a call once. The caller holds the mutex.
func (k *caller) end(id string, reply envelope.Envelope, err error) {
	if c := k.calls[id]; c != nil {
		delete(k.calls, id)
		c.reply, c.err = reply, err
		close(c.done)
	}
}

// receive takes a reply. A late or repeated one finds no call.
func (k *caller) receive(m driver.Message) {
	reply := m.Envelope
	if !k.channel.link.caps.Headers {
		var err error
		if reply, err = envelope.FormatEnvelope.Unmarshal(m.Body); err != nil {
			k.outbox.log.Warn("ignored a reply that is no envelope", "error", err)
			return
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.end(reply.CausationID, reply, nil)
}

// A replyPath is a sender for requests, with the address that replies come to.
type replyPath struct {
	driver.Sender
	caller  *caller
	replyTo string
	stop    func(context.Context) // ends the watch of a reply topic, if there is one
}

func (k *caller) openPath(ctx context.Context, conn *connection, outcomes driver.Outcomes) (driver.Sender, error) {
	p := &replyPath{caller: k}
	var err error
	if requester, ok := conn.Conn.(driver.Requester); ok {
		p.Sender, p.replyTo, err = requester.Caller(ctx, &k.channel.Channel.Channel, outcomes, k.receive)
		return p, err
	}
	watcher, ok := conn.Conn.(driver.Watcher)
	if !ok {
		return nil, driver.Permanent(fmt.Errorf("transport %q has no way to carry replies", conn.link.Name))
	}
	p.replyTo = ids.New()
	replies, err := watcher.Watch(ctx, conn.link.replyChannel, p.replyTo)
	if err != nil {
		return nil, err
	}
	if p.Sender, err = conn.Sender(ctx, driver.Target{Channel: &k.channel.Channel.Channel}, outcomes); err != nil {
		return nil, errors.Join(err, replies.Close(ctx))
	}
	p.pump(conn.ctx, replies, outcomes)
	return p, nil
}

func (p *replyPath) pump(ctx context.Context, replies driver.Receiver, outcomes driver.Outcomes) {
	ctx, cancel := context.WithCancel(ctx)
	var pumping sync.WaitGroup
	pumping.Go(func() {
		buf := make([]driver.Delivery, 64)
		for {
			n, err := replies.Receive(ctx, buf)
			for _, d := range buf[:n] {
				p.caller.receive(d.Message)
			}
			if err != nil {
				outcomes.Lost(err)
				return
			}
		}
	})
	p.stop = func(closing context.Context) {
		cancel()
		pumping.Wait()
		_ = replies.Close(closing) // it holds nothing
	}
}

// Send completes the requests, whose reply address is only known now.
func (p *replyPath) Send(ctx context.Context, batch []driver.Outgoing) error {
	k := p.caller
	k.mu.Lock()
	for _, m := range batch {
		if c := k.calls[m.ID]; c != nil {
			c.path = p
		}
	}
	k.mu.Unlock()
	for _, m := range batch {
		m.ReplyTo = p.replyTo // a request is sent once, so its entry can take this
		if !k.channel.link.caps.Headers {
			// Its fields have been checked, and its size is the driver's to refuse.
			payload, err := envelope.FormatEnvelope.Marshal(m.Envelope)
			if err != nil {
				return err
			}
			m.Envelope = envelope.Envelope{Topic: m.Topic, Body: payload}
		}
	}
	return p.Sender.Send(ctx, batch)
}

// Close ends the calls whose replies can no longer come.
func (p *replyPath) Close(ctx context.Context) error {
	k := p.caller
	cause := ErrDisconnected
	if k.channel.yard.sendCtx.Err() != nil {
		cause = ErrClosed
	}
	k.mu.Lock()
	for id, c := range k.calls {
		if c.path == p {
			k.end(id, envelope.Envelope{}, because(ErrUnknown, cause))
		}
	}
	k.mu.Unlock()
	if p.stop != nil {
		p.stop(ctx)
	}
	return p.Sender.Close(ctx)
}
