package amqp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"github.com/rabbitmq/amqp091-go"

	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/internal/amqpwire"
)

// An inFlight message waits for its confirm.
//
// Each has its own DeferredConfirmation. NotifyPublish would not do: it reports
// a nack as an ack when a later ack of several messages overtakes it.
type inFlight struct {
	driver.Outgoing
	confirm  *amqp091.DeferredConfirmation
	returned bool
}

// run reports outcomes until the sender is lost or closed, then closes its channel.
func (s *sender) run(life context.Context) {
	s.err = s.listen(life)
	if life.Err() == nil {
		s.outcomes.Lost(s.err)
	}
	// No publish may be under way or follow: RabbitMQ ends the whole
	// connection over a frame that comes after a channel's close.
	s.mu.Lock()
	close(s.done)
	s.mu.Unlock()
	// amqp091 stops reading the whole connection while a return waits for room.
	var discarding sync.WaitGroup
	if s.returns != nil {
		discarding.Go(func() {
			for range s.returns {
			}
		})
	}
	_ = s.ch.Close()
	discarding.Wait()
}

func (s *sender) listen(life context.Context) error {
	returns, replies := s.returns, s.replies
	for {
		next, err := s.settleConfirmed(life)
		if err != nil {
			return err
		}
		wake := s.wake
		if next != nil {
			wake = nil
		}
		select {
		case <-next:
		case <-wake:
		case r, ok := <-returns:
			if !ok {
				returns = nil
			} else {
				s.markReturned(&r)
			}
		case d, ok := <-replies:
			if ok {
				var m driver.Message
				amqpwire.Decode(&d, &m, true)
				s.onReply(m)
			} else if replies = nil; !s.ch.IsClosed() {
				return errors.New("RabbitMQ cancelled the consumer of replies")
			}
		case e := <-s.ended:
			if _, err := s.settleConfirmed(life); err != nil {
				return err
			}
			return s.closedBy(s.conn.publishing.cause(e))
		case <-life.Done():
			return fmt.Errorf("the sender to %s is closed", s.target)
		}
	}
}

// settleConfirmed reports the oldest messages while their fate is known, and
// returns what to wait on for the next, if there is one.
func (s *sender) settleConfirmed(life context.Context) (<-chan struct{}, error) {
	for !s.encoder.Reply {
		m, ok := s.first()
		if !ok {
			break
		}
		select {
		case <-m.confirm.Done():
		default:
			return m.confirm.Done(), nil
		}
		// A return comes before its confirm, so it is here by now.
		for len(s.returns) > 0 {
			r := <-s.returns
			s.markReturned(&r)
			m, _ = s.first()
		}
		var outcome error
		switch {
		case m.returned:
			if outcome = s.unroutable(m.Message); !errors.Is(outcome, driver.ErrUnroutable) {
				return nil, outcome
			}
		case m.confirm.Acked():
		case s.ch.IsClosed(): // amqp091 nacks what is pending
			return nil, nil
		default:
			if outcome = s.nacked(life, m.Message); !errors.Is(outcome, driver.ErrFull) {
				return nil, fmt.Errorf("publishing to %s: %w", s.target, outcome)
			}
		}
		s.settle(m, outcome)
	}
	return nil, nil
}

func (s *sender) first() (inFlight, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.head == len(s.pending) {
		return inFlight{}, false
	}
	return s.pending[s.head], true
}

// settle reports the outcome of m, which is the first.
func (s *sender) settle(m inFlight, outcome error) {
	s.mu.Lock()
	s.pending[s.head] = inFlight{}
	if s.head++; 2*s.head >= len(s.pending) {
		s.pending, s.head = slices.Delete(s.pending, 0, s.head), 0
	}
	s.mu.Unlock()
	s.outcomes.Confirm(m.Seq, outcome)
}

// markReturned finds the message of a return, which carries no sequence number.
// Returns keep the order of sending, so it is the oldest that looks the same in
// all that routing can depend on. The id alone would not do: two may share it.
func (s *sender) markReturned(r *amqp091.Return) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := s.head; i < len(s.pending); i++ {
		if m := &s.pending[i]; !m.returned && s.keyOf(m.Message) == r.RoutingKey && same(m.Message, r) {
			m.returned = true
			return
		}
	}
}

func same(m *driver.Message, r *amqp091.Return) bool {
	if amqpwire.Text(r.Headers[amqpwire.HeaderID]) != m.ID || amqpwire.Text(r.Headers[amqpwire.HeaderCorrelation]) != m.CorrelationID ||
		r.Type != m.Type || !bytes.Equal(r.Body, m.Body) {
		return false
	}
	for name, value := range m.Headers {
		if field, ok := r.Headers[amqpwire.WireName(name)]; !ok || amqpwire.Text(field) != value {
			return false
		}
	}
	return true
}

// unroutable explains a return. If a queue that we declare should have taken the
// message, someone has deleted it, and declaring and sending again saves the message.
func (s *sender) unroutable(m *driver.Message) error {
	ours := func(sub *driver.Subscription) bool {
		switch {
		case s.to.Channel != nil: // some types of exchange return what they will yet deliver
			return !sub.Existing && !s.to.Channel.Existing
		case s.key == sub.Address:
			return !sub.Existing
		}
		return !sub.FailuresExist
	}
	found := s.conn.routes.find(s.to, m.Topic, ours)
	switch {
	case s.to.Channel != nil && found == nil:
		return driver.ErrUnroutable
	case s.to.Channel != nil:
		return fmt.Errorf("queue %q or its binding to %s is missing", found[0].Address, s.target)
	case found == nil:
		return fmt.Errorf("%s is missing: %w", s.target, driver.ErrUnroutable)
	}
	return fmt.Errorf("%s is missing", s.target)
}

// nacked asks the broker why, and meanwhile takes returns, which amqp091 drops if they wait long.
func (s *sender) nacked(life context.Context, m *driver.Message) error {
	verdict := make(chan error, 1)
	kept := *m // m may be reused once the sender is closed
	if !s.conn.spawn(func() { verdict <- s.conn.explainNack(s.to, s.target, &kept) }) {
		return errClosed
	}
	for {
		select {
		case err := <-verdict:
			return err
		case r, ok := <-s.returns:
			if !ok {
				return errNacked
			}
			s.markReturned(&r)
		case <-life.Done():
			return errNacked
		}
	}
}

var oversized = regexp.MustCompile(`message size \d+ is larger than (?:configured )?max size (\d+)`)

// closedBy explains why the broker closed the channel.
func (s *sender) closedBy(cause error) error {
	err := failed("publishing to "+s.target, cause)
	code, reason := amqpwire.Refusal(cause)
	if m := oversized.FindStringSubmatch(reason); m != nil {
		// When all is sent again, the culprit is refused beforehand and the rest goes through.
		limit, _ := strconv.ParseInt(m[1], 10, 64)
		s.conn.bodyLimit.Store(limit)
	} else if code == amqp091.PreconditionFailed {
		return driver.Permanent(err)
	}
	return err
}
