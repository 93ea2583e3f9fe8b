package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	natsgo "github.com/nats-io/nats.go"
)

// run writes a receiver's pulls, acks and extensions until it is closed.
func (r *receiver) run() {
	defer close(r.done)
	defer r.leave()
	period := r.conn.settings.Heartbeat / 2
	for _, s := range r.sources {
		period = min(period, max(s.AckWait/4, time.Millisecond))
	}
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	var acks []string
	// A lost receiver pulls no more, but keeps what it holds alive until it is closed.
	for {
		var err error
		select {
		case <-r.work:
			r.mu.Lock()
			acks, r.acks = r.acks, acks[:0]
			r.mu.Unlock()
			err = cmp.Or(r.say(sayDone, acks), r.pull())
		case <-ticker.C:
			err = r.tick()
		case <-r.closing:
			return
		case <-r.conn.life.Done():
			return
		}
		if err != nil {
			r.end(err)
		}
	}
}

func (r *receiver) say(what []byte, subjects []string) error {
	for _, subject := range subjects {
		if err := r.conn.nc.Publish(subject, what); err != nil {
			return fmt.Errorf("acking on NATS: %w", err)
		}
	}
	return nil
}

// aside reports whether s brings retries beside the messages of a channel.
func (r *receiver) aside(s *source) bool { return s.channel == nil && len(r.sources) > 1 }

// pull asks each source for what there is room for, once that is at least as
// much as it still owes: an idle receiver then has few pulls waiting.
func (r *receiver) pull() error {
	for _, s := range r.sources {
		r.mu.Lock()
		n := min(r.prefetch-len(r.out)-len(r.waiting)-s.asked, s.maxBatch)
		if r.aside(s) {
			// A pull that waits there may be served when the channel has filled the prefetch.
			n = min(n, backlog(s.last)+1-s.asked)
		}
		if n < max(s.asked, 1) || r.life.Err() != nil {
			r.mu.Unlock()
			continue
		}
		s.stirred = s.stirred || s.asked == 0
		s.asked += n
		r.mu.Unlock()
		if err := s.pull(r.conn.nc, n); err != nil {
			return fmt.Errorf("pulling from %v: %w", s, err)
		}
	}
	return nil
}

// tick extends the ack deadline of all that is held, and notices a consumer that has gone quiet.
func (r *receiver) tick() (err error) {
	r.mu.Lock()
	if r.intake.TryLock() { // otherwise Receive is at it
		r.gather()
		r.intake.Unlock()
	}
	for _, s := range r.sources {
		if s.stirred || s.asked == 0 {
			s.heard, s.stirred = time.Now(), false
		} else if quiet := time.Since(s.heard); quiet > 2*r.conn.settings.Heartbeat {
			err = fmt.Errorf("%v has sent no heartbeat for %v", s, quiet.Round(time.Second))
		}
	}
	surplus, held := r.surplus(), r.held()
	r.mu.Unlock()
	return cmp.Or(r.say(sayWorking, held), r.say(sayReturn, surplus), err)
}

// surplus takes out the retries that came while a slow handler keeps the
// prefetch full, so that another instance can have them. Each is passed on only
// once, since that counts as a delivery.
func (r *receiver) surplus() (subjects []string) {
	if len(r.out)+len(r.waiting) <= r.prefetch || r.life.Err() != nil {
		return nil
	}
	r.waiting = slices.DeleteFunc(r.waiting, func(a arrival) bool {
		spare := r.aside(a.source) && a.source.asked == 0 && a.count == 1
		if spare {
			subjects = append(subjects, a.ack)
		}
		return spare
	})
	return subjects
}

// held lists the ack subjects of all that is unacked, in the order of the stream.
func (r *receiver) held() []string {
	all := slices.AppendSeq(slices.Clone(r.waiting), maps.Values(r.out))
	slices.SortFunc(all, func(a, b arrival) int { return cmp.Compare(a.seq, b.seq) })
	subjects := make([]string, len(all))
	for i, a := range all {
		subjects[i] = a.ack
	}
	return subjects
}

// leave stops the flow, writes the last acks and gives the rest back. Where it
// fails, the ack wait does the giving back.
func (r *receiver) leave() {
	ctx := r.conn.life
	for _, s := range r.sources {
		_ = s.inbox.Drain() // unlike Unsubscribe, still takes what is on its way
	}
	err := r.conn.flush(ctx)
	r.intake.Lock()
	r.mu.Lock()
	r.gather()
	acks, held := r.acks, r.held()
	r.acks, r.waiting = nil, nil
	r.mu.Unlock()
	r.intake.Unlock()
	err = cmp.Or(err, r.say(sayDone, acks))
	if err == nil && len(held) > 0 {
		r.withdrawPulls(ctx)
	}
	err = cmp.Or(err, r.say(sayReturn, held))
	for _, s := range r.sources {
		if err == nil && s.last != "" && r.conn.refusal(s.last) == nil {
			if err = r.conn.settle(ctx, s.last); errors.Is(err, natsgo.ErrNoResponders) {
				err = nil // the consumer is gone
			}
		}
		_ = s.presence.Unsubscribe()
	}
	if err != nil && ctx.Err() == nil {
		r.conn.log.Debug("could not give unacked messages back to NATS", "error", err)
	}
}

// withdrawPulls has the server drop the pulls that nobody listens to any more,
// which it does when asked about a consumer. Otherwise it would offer the first
// returned message to such a pull, and then put it behind the others.
func (r *receiver) withdrawPulls(ctx context.Context) {
	for _, s := range r.sources {
		_ = r.conn.do(ctx, func(ctx context.Context, js *session) error { // only their order depends on it
			_, err := consumerInfo(ctx, js, s.consumerPlan)
			return err
		})
	}
}
