package transport

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/switchyard/switchyard/internal/seam"
	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/internal/acks"
)

// A session is the life of one driver.Receiver. A delivery acks through the
// session that it came by, so a tag never reaches a later connection.
type session struct {
	feed     *feed
	sub      *subscription
	conn     *connection
	receiver driver.Receiver
	ctx      context.Context // ends when the receiver is lost or closed
	lose     context.CancelCauseFunc
	gone     <-chan struct{}

	held  atomic.Int64 // deliveries not yet settled
	limit int
	room  signal

	// judging is set until the first suspect of a process's first session has
	// come: only its count cannot be the work of our own reconnects.
	judging bool

	mu      sync.Mutex
	settled []uint64
	written []chan struct{} // closed once settled has been written
	wake    signal
	// batch is how many acks end a pause between writes. See ackPause.
	batch   int
	pausing bool
}

// ackPause is how long acks pile up after a write, where one frame can carry them
// all: each frame costs a quorum queue a write to its log. An ack that follows a
// quiet spell is not delayed, and a quarter of the prefetch ends the pause.
const ackPause = 10 * time.Millisecond

func newSession(f *feed, conn *connection, receiver driver.Receiver) *session {
	s := &session{
		feed: f, sub: f.c.sub, conn: conn, receiver: receiver, room: newSignal(), wake: newSignal(),
		limit: f.prefetch, judging: f.sessions == 0,
	}
	if f.link.caps.CumulativeAcks {
		s.batch = f.prefetch / 4
	}
	if f.queue.Kind == driver.Work {
		s.limit *= max(f.queue.Subscription.Partitions, 1)
	}
	s.ctx, s.lose = context.WithCancelCause(conn.ctx)
	if f.link.caps.Durable { // elsewhere nothing comes again, so all that came runs
		s.gone = s.ctx.Done()
	}
	return s
}

func (s *session) run() error {
	c := s.feed.c
	// What remains to be done for the broker is cut short by either of these.
	polite, cancel := context.WithCancel(s.conn.ctx)
	defer cancel()
	defer context.AfterFunc(c.patience, cancel)()

	var intake sync.WaitGroup
	intake.Go(s.receive)
	s.acknowledge(polite)
	err := context.Cause(s.ctx)
	s.lose(nil)
	intake.Wait()

	closing, stop := context.WithTimeout(polite, flushTimeout)
	defer stop()
	_ = s.receiver.Close(closing) // what was not acked comes again
	return err
}

// receive hands deliveries to the dispatcher in order, never more than limit.
func (s *session) receive() {
	c := s.feed.c
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	defer context.AfterFunc(c.intake, cancel)()
	buf := make([]driver.Delivery, min(s.limit, 256))
	var ready []seam.Delivery
	for ctx.Err() == nil {
		free := s.limit - int(s.held.Load())
		if free <= 0 {
			select {
			case <-s.room:
			case <-ctx.Done():
			}
			continue
		}
		n, err := s.receiver.Receive(ctx, buf[:min(free, len(buf))])
		s.held.Add(int64(n))
		ready = ready[:0]
		for i := range buf[:n] {
			if d := s.newDelivery(&buf[i]); d.admit(buf[i].Count) {
				ready = append(ready, d)
			}
		}
		if len(ready) > 0 {
			c.sink.Deliver(ready)
		}
		clear(buf[:n])
		clear(ready)
		if err != nil && ctx.Err() == nil {
			s.lose(err)
		}
	}
}

// ack queues the ack of a delivery. If written is not nil, it is closed once
// the driver has that ack.
func (s *session) ack(tag uint64, written chan struct{}) {
	s.mu.Lock()
	s.settled = append(s.settled, tag)
	if written != nil {
		s.written = append(s.written, written)
	}
	due := s.acksDue()
	s.mu.Unlock()
	if due {
		s.wake.raise()
	}
	if s.held.Add(-1) == int64(s.limit-1) {
		s.room.raise()
	}
}

// acksDue reports whether acks should not wait for the pause to end. The caller holds the mutex.
func (s *session) acksDue() bool {
	return !s.pausing || len(s.settled) >= s.batch || len(s.written) > 0
}

// acknowledge sends what has piled up while the last write was in flight,
// until the receiver is lost or the consumer's life ends.
func (s *session) acknowledge(ctx context.Context) {
	var tracker acks.Tracker
	var tags []uint64
	pause := time.NewTimer(0)
	defer pause.Stop()
	for last := false; !last; {
		woken := false
		select {
		case <-s.wake:
			woken = true
		case <-pause.C:
		case <-s.feed.c.life.Done():
			last = true
		case <-s.ctx.Done():
			return
		}
		s.mu.Lock()
		if woken && !s.acksDue() { // for acks that the last write has taken
			s.mu.Unlock()
			continue
		}
		tags, s.settled = s.settled, tags[:0]
		written := s.written
		s.written = nil
		if s.pausing = s.batch > 1 && len(tags) > 0; s.pausing {
			pause.Reset(ackPause)
		}
		s.mu.Unlock()
		if len(tags) > 0 {
			if err := s.receiver.Ack(ctx, tags, tracker.Ack(tags)); err != nil {
				s.lose(err)
			}
		}
		for _, w := range written {
			close(w)
		}
	}
}
