package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"

	natsgo "github.com/nats-io/nats.go"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/transport/driver"
)

// A watcher is a plain subscription beside the stream, which ends with its connection.
type watcher struct {
	conn     *conn
	arrivals chan *natsgo.Msg
	subs     []*natsgo.Subscription
	routes   map[*natsgo.Subscription]route
	tag      uint64

	life context.Context
	end  context.CancelCauseFunc
}

func (c *conn) Watch(ctx context.Context, ch *driver.Channel, pattern string) (driver.Receiver, error) {
	found, err := routes(ch, []string{pattern})
	if err != nil {
		return nil, driver.Permanent(err)
	}
	return call(ctx, c, func(ctx context.Context, _ *session) (driver.Receiver, error) {
		const unread = 8192 // beyond this the client drops messages
		w := &watcher{conn: c, arrivals: make(chan *natsgo.Msg, unread), routes: map[*natsgo.Subscription]route{}}
		w.life, w.end = context.WithCancelCause(c.life)
		for _, r := range found {
			if err := w.listen(ctx, r); err != nil {
				w.end(err)
				return nil, fmt.Errorf("watching channel %q: %w", r.Name, errors.Join(err, unsubscribe(w.subs)))
			}
		}
		return w, nil
	})
}

func (w *watcher) listen(ctx context.Context, r route) error {
	wide := r
	if len(r.patterns) > 1 { // subjects that overlap would each bring a copy
		wide.patterns = []string{"#"}
	}
	for _, subject := range wide.subjects() {
		sub, err := w.conn.nc.ChanSubscribe(subject, w.arrivals)
		if err != nil {
			return err
		}
		w.subs, w.routes[sub] = append(w.subs, sub), r
		if err := errors.Join(w.conn.flush(ctx), w.conn.refusal(subject)); err != nil {
			return err
		}
	}
	return nil
}

func (w *watcher) Receive(ctx context.Context, buf []driver.Delivery) (n int, _ error) {
	for n == 0 || n < len(buf) && len(w.arrivals) > 0 {
		select {
		case msg := <-w.arrivals:
			r := w.routes[msg.Sub]
			topic := r.topic(msg.Subject)
			if slices.ContainsFunc(r.patterns, func(p string) bool { return envelope.Match(p, topic) }) {
				w.tag++
				buf[n] = driver.Delivery{Message: decode(msg), Tag: w.tag}
				buf[n].Topic = topic
				n++
			}
		case <-w.life.Done():
			return 0, context.Cause(w.life)
		case <-ctx.Done():
			if n > 0 {
				return n, nil
			}
			return 0, ctx.Err()
		}
	}
	return n, nil
}

func (*watcher) Ack(context.Context, []uint64, int) error { return nil }

func (w *watcher) Close(ctx context.Context) error {
	w.end(fmt.Errorf("the watch is %w", errClosed))
	done := make(chan struct{})
	if !w.conn.spawn(func() {
		defer close(done)
		_ = unsubscribe(w.subs) // fails only with the connection, which drops them too
	}) {
		return nil
	}
	return await(ctx, done)
}
