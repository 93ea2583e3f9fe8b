package dispatch

import (
	"context"
	"sync"
	"time"

	"github.com/switchyard/switchyard/internal/seam"
)

// A sink is one subscription's workers, and its jobs that are first in their lanes.
type sink struct {
	d   *Dispatcher
	sub seam.Subscription

	ctx      context.Context // ends when Wait gives up
	abort    context.CancelFunc
	stopping chan struct{}
	done     chan struct{} // closed when the last goroutine ends

	// Guarded by the dispatcher's mutex.
	wake       *sync.Cond
	head, tail *job
	turns      map[*turn]struct{} // what the workers run now
	solo       bool               // a job that must be alone has started
	stopped    bool
	hadEvents  bool // something other than a request has come
	goroutines int
	settling   int // jobs that a goroutine of their own has taken over
}

// Attach starts the workers of a subscription. It is how package broker
// connects a dispatcher, and no part of the API: applications call broker.Subscribe.
func (d *Dispatcher) Attach(sub seam.Subscription) seam.Sink {
	s := &sink{
		d: d, sub: sub, stopping: make(chan struct{}), done: make(chan struct{}),
		wake: sync.NewCond(&d.mu), turns: map[*turn]struct{}{},
	}
	s.ctx, s.abort = context.WithCancel(context.Background())
	for range sub.Concurrency {
		s.spawn(s.work)
	}
	return s
}

// spawn runs f in a goroutine that Wait waits for.
func (s *sink) spawn(f func()) {
	s.d.mu.Lock()
	s.goroutines++
	s.d.mu.Unlock()
	go func() {
		defer func() {
			s.d.mu.Lock()
			defer s.d.mu.Unlock()
			if s.goroutines--; s.goroutines == 0 {
				close(s.done)
			}
		}()
		f()
	}()
}

func (s *sink) Deliver(deliveries []seam.Delivery) {
	table := s.d.current()
	jobs := make([]*job, 0, 64)
	for _, delivery := range deliveries {
		info := delivery.Info()
		j := &job{delivery: delivery, sink: s, route: table.route(info.Envelope.Type), alone: info.Alone}
		if info.Envelope.CorrelationID == "" && j.route != nil && j.route.keyed {
			j.decoded = j.decode()
		}
		if j.entity = info.Envelope.CorrelationID; j.entity == "" && s.sub.Ordered {
			j.entity = "\x00" + s.sub.Name
		}
		jobs = append(jobs, j)
	}
	s.d.mu.Lock()
	defer s.d.mu.Unlock()
	for _, j := range jobs {
		e := &j.delivery.Info().Envelope
		s.hadEvents = s.hadEvents || e.ReplyTo == ""
		if s.d.lanes.enter(j, e.Headers[seam.LanesHeader]) && !s.ready(j) {
			s.d.lanes.leave(j)
		}
	}
}

// ready queues j for a worker, or reports that it will never run.
// The caller holds the mutex.
func (s *sink) ready(j *job) bool {
	if s.stopped {
		return false
	}
	if s.tail == nil {
		s.head = j
	} else {
		s.tail.nextReady = j
	}
	s.tail = j
	s.wake.Signal()
	return true
}

func (s *sink) pop() *job {
	j := s.head
	if s.head, j.nextReady = j.nextReady, nil; s.head == nil {
		s.tail = nil
	}
	return j
}

func (s *sink) work() {
	var t *turn
	defer func() {
		if t != nil { // the handler called runtime.Goexit, as testing.T.Fatal does
			s.spawn(s.work)
			t.interrupted()
			s.d.mu.Lock()
			defer s.d.mu.Unlock()
			s.finish(t)
		}
	}()
	for t = s.take(nil); t != nil; t = s.take(t) {
		t.run()
	}
}

// take ends a worker's last turn and waits for its next, or nil after Stop.
func (s *sink) take(last *turn) *turn {
	s.d.mu.Lock()
	defer s.d.mu.Unlock()
	if last != nil {
		s.finish(last)
	}
	for !s.stopped {
		if s.head == nil || s.solo || s.head.alone && len(s.turns) > 0 {
			s.wake.Wait()
			continue
		}
		j := s.pop()
		if j.gone() {
			s.d.lanes.leave(j)
			continue
		}
		t := newTurn(j)
		s.solo = j.alone
		for !j.alone && j.route != nil && len(t.jobs) < j.route.batchSize &&
			s.head != nil && s.head.route == j.route && !s.head.alone && !s.head.gone() {
			t.jobs = append(t.jobs, s.pop())
		}
		s.turns[t] = struct{}{}
		if s.head != nil {
			s.wake.Signal() // a signal is lost on a worker that had to wait for a solo
		}
		return t
	}
	return nil
}

// finish takes a turn off the books, with the jobs that it settled itself.
// The caller holds the mutex.
func (s *sink) finish(t *turn) {
	delete(s.turns, t)
	delete(s.d.lanes.lenders, t.token)
	for _, j := range t.jobs {
		if j != nil {
			s.d.lanes.leave(j)
		}
	}
	t.jobs = nil
}

// release frees j's lane, or first waits and queues j again if wait is above 0.
func (s *sink) release(j *job, wait time.Duration) {
	if j.alone {
		s.d.mu.Lock()
		s.solo = false
		s.wake.Signal()
		s.d.mu.Unlock()
	}
	if wait > 0 {
		timer := time.NewTimer(wait)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-j.delivery.Gone():
		case <-s.stopping:
		}
	}
	s.d.mu.Lock()
	defer s.d.mu.Unlock()
	s.settling--
	if wait <= 0 || !s.ready(j) {
		s.d.lanes.leave(j)
	}
}

func (j *job) gone() bool {
	select {
	case <-j.delivery.Gone():
		return true
	default:
		return false
	}
}

func (s *sink) Overdue() int {
	const grace = 5 * time.Second
	s.d.mu.Lock()
	defer s.d.mu.Unlock()
	n := 0
	for t := range s.turns {
		if time.Since(t.start) > s.sub.Timeout+grace {
			n++
		}
	}
	return n
}

func (s *sink) OnlyResponds() bool {
	s.d.mu.Lock()
	defer s.d.mu.Unlock()
	return s.d.current().responds && !s.hadEvents
}

func (s *sink) Stop() {
	s.d.mu.Lock()
	defer s.d.mu.Unlock()
	s.stopped = true
	close(s.stopping)
	for s.head != nil {
		s.d.lanes.leave(s.pop())
	}
	s.wake.Broadcast()
}

func (s *sink) Wait(ctx context.Context) error {
	defer s.abort()
	select {
	case <-s.done:
		return nil
	case <-ctx.Done():
	}
	s.d.mu.Lock()
	busy := len(s.turns) > 0 || s.settling > 0
	s.d.mu.Unlock()
	if busy {
		return ctx.Err()
	}
	<-s.done // only idle workers are left
	return nil
}
