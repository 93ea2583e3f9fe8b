package transport

import (
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/switchyard/switchyard/internal/plan"
	"github.com/switchyard/switchyard/transport/driver"
)

// A subscription is what outlasts each run of a [Consumer].
type subscription struct {
	*plan.Subscription
	name     string
	yard     *Yard
	channel  *channel
	failures *link // nil where failures are only logged
	log      *slog.Logger
	consumer atomic.Pointer[Consumer]

	handled, retried, parked, dropped, expired atomic.Uint64

	mu       sync.Mutex
	outboxes map[driver.Queue]*outbox
	browsing chan struct{} // a lock on the parking lot
}

func (y *Yard) newSubscription(p *plan.Subscription) *subscription {
	s := &subscription{
		Subscription: p, name: p.Own.Name, yard: y, channel: y.channels[p.Channel.Name],
		log: y.plan.Logger.With("subscription", p.Own.Name), outboxes: map[driver.Queue]*outbox{}, browsing: make(chan struct{}, 1),
	}
	if p.Failures != nil {
		s.failures = y.links[p.Failures.Name]
	}
	return s
}

// queue names one of the queues on the transport that keeps the failures.
func (s *subscription) queue(kind driver.QueueKind) driver.Queue {
	return driver.Queue{Subscription: s.Lent, Kind: kind}
}

// outbox returns the way into one of those queues.
func (s *subscription) outbox(q driver.Queue) *outbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outboxes[q] == nil {
		s.outboxes[q] = s.yard.newOutbox(outboxConfig{
			link: s.failures, log: s.log.With("queue", q.Name()), size: defaultWindow,
			open: senderTo(driver.Target{Queue: q}), routed: func(string) bool { return true },
		})
	}
	return s.outboxes[q]
}
