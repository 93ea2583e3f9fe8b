package nats

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	natsgo "github.com/nats-io/nats.go"

	"github.com/switchyard/switchyard/transport/driver"
)

// A receiver merges the consumers of one queue. It pulls only as much as its
// prefetch has room for, so a slow instance leaves the rest to the others.
//
// The client's reader puts messages straight into arrivals. One goroutine, run,
// does all the writing, so that neither Receive nor Ack waits for the network.
type receiver struct {
	conn     *conn
	prefetch int
	sources  []*source
	arrivals chan *natsgo.Msg
	intake   sync.Mutex    // held by whoever reads arrivals, which keeps them in order
	room     chan struct{} // tells Receive that the prefetch has room
	work     chan struct{} // tells run that there is something to write
	closing  chan struct{} // tells run to leave

	life context.Context
	end  context.CancelCauseFunc
	done chan struct{}

	mu      sync.Mutex
	waiting []arrival          // not yet handed out
	out     map[uint64]arrival // handed out and not acked, by tag
	tag     uint64
	acks    []string // to be written
}

type arrival struct {
	msg    *natsgo.Msg // nil once handed out
	source *source
	ack    string
	seq    uint64
	count  int
}

func (c *conn) Receiver(ctx context.Context, from driver.Queue, prefetch int) (driver.Receiver, error) {
	plans, err := consumersOf(from)
	if err != nil {
		return nil, driver.Permanent(err)
	}
	return call(ctx, c, func(ctx context.Context, js *session) (driver.Receiver, error) {
		const notices = 256
		prefetch = max(prefetch, 1)
		r := &receiver{
			conn: c, prefetch: prefetch, out: map[uint64]arrival{},
			arrivals: make(chan *natsgo.Msg, len(plans)*(prefetch+notices)),
			room:     make(chan struct{}, 1), work: make(chan struct{}, 1), closing: make(chan struct{}, 1), done: make(chan struct{}),
		}
		r.life, r.end = context.WithCancelCause(c.life)
		if err := r.open(ctx, js, plans); err != nil || !c.spawn(r.run) {
			r.end(err)
			r.leave()
			return nil, context.Cause(r.life)
		}
		return r, nil
	})
}

func (r *receiver) open(ctx context.Context, js *session, plans []consumerPlan) error {
	for _, p := range plans {
		s, err := r.conn.openSource(ctx, js, p, r.arrivals)
		if err != nil {
			return fmt.Errorf("%v: %w", p, err)
		}
		r.sources = append(r.sources, s)
		acks := `"$JS.ACK.` + s.stream + "." + s.Durable + "."
		r.conn.onRefusal(r.life, func(err error) {
			if refuses(err, s.next) || mentions(err, acks) {
				r.end(err)
			}
		})
	}
	if err := cmp.Or(r.pull(), r.conn.flush(ctx)); err != nil {
		return err
	}
	for _, s := range r.sources {
		if err := r.conn.refusal(s.next); err != nil {
			return err
		}
	}
	return nil
}

func (r *receiver) Receive(ctx context.Context, buf []driver.Delivery) (int, error) {
	r.intake.Lock()
	defer r.intake.Unlock()
	var first *natsgo.Msg
	for r.life.Err() == nil {
		r.mu.Lock()
		if first != nil {
			r.admit(first)
		}
		r.gather()
		n := r.handOut(buf)
		r.mu.Unlock()
		if n > 0 {
			return n, nil
		}
		first = nil
		select {
		case first = <-r.arrivals:
		case <-r.room:
		case <-r.life.Done():
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	if first != nil { // so that it is given back
		r.mu.Lock()
		r.admit(first)
		r.mu.Unlock()
	}
	return 0, context.Cause(r.life)
}

// gather admits what has arrived. Its caller holds both locks.
func (r *receiver) gather() {
	for range len(r.arrivals) {
		r.admit(<-r.arrivals)
	}
}

func (r *receiver) admit(msg *natsgo.Msg) {
	s := r.sources[slices.IndexFunc(r.sources, func(s *source) bool { return s.inbox == msg.Sub })]
	s.stirred = true
	if msg.Reply == "" {
		if err := s.notice(msg); err != nil {
			r.end(err)
		}
		signal(r.work)
		return
	}
	a := arrival{msg: msg, source: s, ack: msg.Reply}
	a.count, a.seq = parseAck(a.ack)
	s.asked, s.last = max(0, s.asked-1), a.ack
	if s.asked == 0 && (s.maxBatch < r.prefetch || r.aside(s)) {
		signal(r.work)
	}
	if a.count > 1 && a.seq <= s.highest && r.holds(a) {
		signal(r.work) // a stall outlasted the ack wait; the first copy's ack covers both
		return
	}
	s.highest = max(s.highest, a.seq)
	r.waiting = append(r.waiting, a)
}

func (r *receiver) holds(a arrival) bool {
	same := func(b arrival) bool { return b.seq == a.seq && b.source == a.source }
	for _, b := range r.out {
		if same(b) {
			return true
		}
	}
	return slices.ContainsFunc(r.waiting, same)
}

func (r *receiver) handOut(buf []driver.Delivery) int {
	n := min(len(buf), len(r.waiting), r.prefetch-len(r.out))
	for i, a := range r.waiting[:n] {
		r.tag++
		buf[i] = driver.Delivery{Message: decode(a.msg), Tag: r.tag, Count: a.count}
		if c := a.source.channel; c != nil {
			buf[i].Topic = c.topic(a.msg.Subject)
		}
		a.msg = nil
		r.out[r.tag] = a
	}
	r.waiting = slices.Delete(r.waiting, 0, n)
	return n
}

// Ack acks one by one: a cumulative ack would cover other instances' messages too.
func (r *receiver) Ack(_ context.Context, tags []uint64, _ int) error {
	r.mu.Lock()
	for _, tag := range tags {
		if a, ok := r.out[tag]; ok {
			r.acks = append(r.acks, a.ack)
			delete(r.out, tag)
		}
	}
	if len(r.waiting) > 0 {
		signal(r.room)
	}
	r.mu.Unlock()
	signal(r.work)
	return context.Cause(r.life)
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (r *receiver) Close(ctx context.Context) error {
	r.end(fmt.Errorf("the receiver is %w", errClosed))
	signal(r.closing)
	return await(ctx, r.done)
}
