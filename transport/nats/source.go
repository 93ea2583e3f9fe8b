package nats

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/switchyard/switchyard/transport/driver"
)

// Codes of the server's notices.
const (
	statusHeartbeat    = "100"
	statusEndOfBatch   = "204"
	statusNotFound     = "404"
	statusExpired      = "408"
	statusNoResponders = "503"
)

// What can be said about a delivery.
var (
	sayDone    = []byte("+ACK")
	sayWorking = []byte("+WPI")
	sayReturn  = []byte("-NAK")
)

// A source is one consumer that a receiver pulls from.
type source struct {
	consumerPlan
	next     string // where pulls go
	inbox    *natsgo.Subscription
	presence *natsgo.Subscription
	maxBatch int
	expires  time.Duration // of a pull, which has a heartbeat six times as often

	// Under the receiver's lock.
	asked   int       // messages that were pulled and have not come
	heard   time.Time // the last sign of life, as of the last tick
	stirred bool      // there was one since
	highest uint64    // stream sequence
	last    string    // the ack subject of the latest delivery
}

func (c *conn) openSource(ctx context.Context, js *session, p consumerPlan, arrivals chan *natsgo.Msg) (*source, error) {
	info, err := consumerInfo(ctx, js, p)
	if err != nil {
		return nil, err
	}
	s := &source{
		consumerPlan: p, next: nextSubject(p), heard: time.Now(),
		maxBatch: cmp.Or(info.Config.MaxRequestBatch, 1<<30),
		expires:  min(3*c.settings.Heartbeat, cmp.Or(info.Config.MaxRequestExpires, time.Hour)),
	}
	s.AckWait = info.Config.AckWait
	if err = c.join(ctx, js, s, info); err == nil {
		s.inbox, err = c.nc.ChanSubscribe(c.nc.NewInbox(), arrivals)
	}
	if err != nil {
		_ = s.presence.Unsubscribe()
		return nil, err
	}
	return s, nil
}

func nextSubject(p consumerPlan) string {
	return "$JS.API.CONSUMER.MSG.NEXT." + p.stream + "." + p.Durable
}

// join makes this instance known to those that come later. If it is the only
// one, whatever is unacked belongs to the dead and would return after the ack
// wait, behind newer messages; so join gives it back first.
func (c *conn) join(ctx context.Context, js *session, s *source, info *jetstream.ConsumerInfo) error {
	here := "$SY.here." + s.stream + "." + s.Durable
	// Foreign clients of a foreign consumer would not answer the roll call.
	orphans := info.NumAckPending > 0 && info.NumWaiting == 0 && info.Config.Metadata[ownerKey] != ""
	answers := make(chan *natsgo.Msg, 1)
	if orphans {
		sub, err := c.nc.Subscribe(c.nc.NewInbox(), func(msg *natsgo.Msg) { answers <- msg })
		if err != nil {
			return err
		}
		defer func() { _ = sub.Unsubscribe() }()
		if err := cmp.Or(sub.AutoUnsubscribe(1), c.nc.PublishRequest(here, sub.Subject, nil)); err != nil {
			return err
		}
	}
	// Subscribing before the answer is in keeps two newcomers from both finding themselves alone.
	var err error
	if s.presence, err = c.nc.Subscribe(here, func(msg *natsgo.Msg) { _ = msg.Respond(nil) }); err != nil || !orphans {
		return err
	}
	select {
	case answer := <-answers:
		if answer.Header.Get(headerStatus) == statusNoResponders {
			return c.reclaim(ctx, js, s, info)
		}
	case <-time.After(min(s.AckWait, c.settings.Heartbeat)): // by now a dead instance's messages are back anyway
	case <-ctx.Done():
	}
	return ctx.Err()
}

// reclaim returns a consumer's unacked messages to the head of its queue, in
// order. The server does not say which they are, but ignores the return of any
// other. Resetting the consumer would be shorter; it would also forget the
// delivery counts that expose a message that kills the process.
func (c *conn) reclaim(ctx context.Context, js *session, s *source, info *jetstream.ConsumerInfo) error {
	const widest = 1 << 17
	stream, err := js.Stream(ctx, s.stream)
	if err != nil {
		return err
	}
	first, last := max(info.AckFloor.Stream+1, stream.CachedInfo().State.FirstSeq), info.Delivered.Stream
	if first > last {
		return nil
	}
	if last-first > widest { // too many to name, so wait until the server takes them back
		timer, cancel := context.WithTimeout(ctx, s.AckWait)
		defer cancel()
		<-timer.Done()
		return ctx.Err()
	}
	var subject string
	for seq := first; seq <= last; seq++ {
		subject = fmt.Sprintf("$JS.ACK.%s.%s.1.%d.%d.0.0", s.stream, s.Durable, seq, info.Delivered.Consumer)
		if err := c.nc.Publish(subject, sayReturn); err != nil {
			return err
		}
	}
	js.subject.Store(subject)
	return c.settle(ctx, subject)
}

// settle returns once a consumer has acted on all that it was told before,
// which it does in order but apart from pulls. subject is any of its ack subjects.
func (c *conn) settle(ctx context.Context, subject string) error {
	ctx, cancel := context.WithTimeout(ctx, c.settings.Heartbeat)
	defer cancel()
	_, err := c.nc.RequestWithContext(ctx, subject, sayWorking)
	return err
}

func (s *source) pull(nc *natsgo.Conn, n int) error {
	return nc.PublishRequest(s.next, s.inbox.Subject,
		fmt.Appendf(nil, `{"batch":%d,"expires":%d,"idle_heartbeat":%d}`, n, s.expires, s.expires/6))
}

// notice handles what the server says about a pull.
func (s *source) notice(msg *natsgo.Msg) error {
	switch status := msg.Header.Get(headerStatus); status {
	case statusHeartbeat:
		return nil
	case statusExpired:
		left, _ := strconv.Atoi(msg.Header.Get("Nats-Pending-Messages"))
		s.asked = max(0, s.asked-left)
		return nil
	case statusNoResponders:
		return fmt.Errorf("%v is missing or has no leader", s)
	case "400":
		return driver.Permanent(fmt.Errorf("%v refuses to be read: %s", s, msg.Header.Get("Description")))
	default:
		return fmt.Errorf("%v: %s %s", s, status, msg.Header.Get("Description"))
	}
}

// parseAck reads the delivery count and the stream sequence from an ack subject.
func parseAck(subject string) (count int, seq uint64) {
	return int(ackField(subject, 0)), ackField(subject, 1)
}

// backlog reads from an ack subject how many messages waited behind that delivery.
func backlog(subject string) int { return int(ackField(subject, 4)) }

// ackField returns a number, or 0, from
// $JS.ACK[.domain.account].stream.consumer.count.sequence.delivery.time.pending
func ackField(subject string, i int) uint64 {
	skip := 4
	if strings.Count(subject, ".") > 8 {
		skip = 6
	}
	for range skip + i {
		_, subject, _ = strings.Cut(subject, ".")
	}
	field, _, _ := strings.Cut(subject, ".")
	n, _ := strconv.ParseUint(field, 10, 63)
	return n
}
