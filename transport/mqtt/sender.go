package mqtt

import (
	"context"
	"fmt"

	paho "github.com/eclipse/paho.mqtt.golang"

	"github.com/switchyard/switchyard/transport/driver"
)

// maxUnconfirmed bounds a sender whatever its window, since all the senders of
// a connection share 65,535 packet ids.
const maxUnconfirmed = 2048

type sender struct {
	channel
	client   *client
	maxBody  int
	outcomes driver.Outcomes

	// unconfirmed is in the order of sending, in which brokers answer.
	unconfirmed chan flight
	life        context.Context
	end         context.CancelFunc
	done        chan struct{}
}

type flight struct {
	seq   uint64
	token paho.Token
}

func newSender(c *client, ch channel, maxBody int, outcomes driver.Outcomes) *sender {
	s := &sender{
		channel: ch, client: c, maxBody: maxBody, outcomes: outcomes,
		unconfirmed: make(chan flight, maxUnconfirmed), done: make(chan struct{}),
	}
	s.life, s.end = context.WithCancel(context.Background())
	return s
}

func (s *sender) Send(ctx context.Context, batch []driver.Outgoing) error {
	var unwritten []flight
	for _, m := range batch {
		name, err := s.name(m.Topic)
		if err == nil && len(m.Body) > s.maxBody {
			err = fmt.Errorf("the payload has %d bytes and mqtt.max_payload is %d; raise it if the broker takes more", len(m.Body), s.maxBody)
		}
		if err != nil {
			s.outcomes.Confirm(m.Seq, err)
			continue
		}
		f := flight{m.Seq, s.client.call(func() paho.Token { return s.client.paho.Publish(name, s.qos, s.retain, m.Body) })}
		if f.token == nil {
			return s.client.reason()
		}
		if s.qos == 0 {
			unwritten = append(unwritten, f)
			continue
		}
		select {
		case s.unconfirmed <- f:
		case <-s.done:
			return errClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return s.confirmWritten(ctx, unwritten)
}

// confirmWritten confirms QoS 0 messages once they are on the network. Paho
// reports success even for one that it dropped, so only the socket can tell.
func (s *sender) confirmWritten(ctx context.Context, flights []flight) error {
	if len(flights) == 0 {
		return nil
	}
	for _, f := range flights {
		if err := s.client.await(ctx, f.token); err != nil {
			return err
		}
	}
	if err := s.client.flush(); err != nil {
		return err
	}
	for _, f := range flights {
		s.outcomes.Confirm(f.seq, nil)
	}
	return nil
}

func (s *sender) confirmLoop() {
	defer close(s.done)
	for {
		f, err := s.next()
		if err == nil {
			err = s.client.await(s.life, f.token)
		}
		if s.life.Err() != nil {
			return
		}
		if err != nil {
			s.outcomes.Lost(err)
			return
		}
		s.outcomes.Confirm(f.seq, nil)
	}
}

func (s *sender) next() (flight, error) {
	select {
	case f := <-s.unconfirmed: // first, so that no confirm is lost with the connection
		return f, nil
	default:
	}
	select {
	case f := <-s.unconfirmed:
		return f, nil
	case <-s.client.life.Done():
		return flight{}, s.client.reason()
	case <-s.life.Done():
		return flight{}, errClosed
	}
}

func (s *sender) Close(context.Context) error {
	s.end()
	<-s.done
	return nil
}
