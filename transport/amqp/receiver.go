package amqp

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"sync/atomic"

	"github.com/rabbitmq/amqp091-go"

	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/internal/amqpwire"
)

// A receiver consumes one or more queues on an AMQP channel of its own, so that
// the channel's delivery tags are the receiver's.
type receiver struct {
	conn       *conn
	ch         *amqp091.Channel
	queues     []string // a consumer's tag is its index here
	layout     layout   // zero for a watch
	typeHeader string
	deliveries <-chan amqp091.Delivery
	ended      <-chan *amqp091.Error
	cancelled  <-chan string
	err        error
	acks       atomic.Int64 // frames sent
}

func (c *conn) Receiver(ctx context.Context, from driver.Queue, prefetch int) (driver.Receiver, error) {
	l := c.layout(from.Subscription)
	r := &receiver{conn: c, layout: l, queues: l.sources(from), typeHeader: channelBlock(l.Channel).TypeHeader}
	err := r.open(ctx, func(ch *amqp091.Channel) error {
		return r.consume(ch, prefetch, from.Kind == driver.Work && l.Partitions > 0)
	})
	if err != nil {
		return nil, failed(fmt.Sprintf("consuming queue %q", from.Name()), err)
	}
	return r, nil
}

func (r *receiver) open(ctx context.Context, prepare func(*amqp091.Channel) error) (err error) {
	r.ch, err = await(ctx, r.conn, func() (*amqp091.Channel, error) {
		return r.conn.consuming.channel(prepare)
	}, func(ch *amqp091.Channel) { _ = ch.Close() })
	return err
}

func (r *receiver) consume(ch *amqp091.Channel, prefetch int, partitioned bool) error {
	r.ended = ch.NotifyClose(make(chan *amqp091.Error, 1))
	r.cancelled = ch.NotifyCancel(make(chan string, len(r.queues)))
	if err := ch.Qos(min(max(prefetch, 1), math.MaxUint16), 0, false); err != nil {
		return err
	}
	consumers := make([]<-chan amqp091.Delivery, len(r.queues))
	for i, name := range r.queues {
		var args amqp091.Table
		if partitioned {
			// The highest priority owns a partition, so lots spread them with no coordinator.
			args = amqp091.Table{"x-priority": 1 + rand.Int32N(math.MaxInt32-1)} //nolint:gosec // Not a secret.
		}
		var err error
		if consumers[i], err = ch.Consume(name, strconv.Itoa(i), false, false, false, false, args); err != nil {
			return err
		}
	}
	r.deliveries = consumers[0]
	if len(consumers) > 1 {
		r.deliveries = r.merge(ch, consumers)
	}
	return nil
}

// merge joins several consumers until ch closes. Receive hears of their end otherwise.
func (r *receiver) merge(ch *amqp091.Channel, consumers []<-chan amqp091.Delivery) <-chan amqp091.Delivery {
	merged := make(chan amqp091.Delivery, 64)
	closed := ch.NotifyClose(make(chan *amqp091.Error, 1))
	for _, consumer := range consumers {
		r.conn.spawn(func() {
			for d := range consumer {
				select {
				case merged <- d:
				case <-closed:
					return
				}
			}
		})
	}
	return merged
}

func (r *receiver) Receive(ctx context.Context, buf []driver.Delivery) (int, error) {
	n := r.atHand(buf)
	for n == 0 && r.err == nil {
		select {
		case d, ok := <-r.deliveries:
			if !ok {
				r.deliveries = nil // another case has the reason
				continue
			}
			r.convert(&d, &buf[0])
			n = 1 + r.atHand(buf[1:])
		case tag, ok := <-r.cancelled:
			if !ok {
				r.cancelled = nil
				continue
			}
			i, _ := strconv.Atoi(tag)
			r.err = fmt.Errorf("RabbitMQ cancelled the consumer of queue %q: the queue was deleted or its node is down", r.queues[i])
		case e := <-r.ended:
			r.err = failed(fmt.Sprintf("consuming queue %q", r.queues[0]), r.conn.consuming.cause(e))
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	return n, r.err
}

// atHand takes what needs no waiting, unless a busy queue would thereby hide the loss of another.
func (r *receiver) atHand(buf []driver.Delivery) int {
	if r.err != nil || len(r.cancelled) > 0 {
		return 0
	}
	for n := range buf {
		select {
		case d, ok := <-r.deliveries:
			if !ok {
				return n
			}
			r.convert(&d, &buf[n])
		default:
			return n
		}
	}
	return len(buf)
}

func (r *receiver) convert(d *amqp091.Delivery, out *driver.Delivery) {
	amqpwire.Decode(d, &out.Message, false)
	if out.Type == "" && r.typeHeader != "" {
		out.Type = out.Headers[r.typeHeader]
	}
	out.Tag, out.Count, out.Retained = d.DeliveryTag, 0, false
	if r.layout.Subscription == nil || r.fromChannel(d) {
		out.Topic = d.RoutingKey
	}
	// On a first delivery the header can only be a copy that some publisher made.
	if earlier, ok := d.Headers[amqpwire.HeaderDeliveries].(int64); ok && d.Redelivered {
		out.Count = int(earlier) + 1
	} else if r.layout.settings.QueueType == quorum {
		out.Count = 1
	}
}

// fromChannel reports whether d's routing key is a topic, and not the name of
// the queue that a retry or replay was sent to.
func (r *receiver) fromChannel(d *amqp091.Delivery) bool {
	if d.Exchange == "" {
		return r.layout.Channel != nil && r.layout.Channel.Address == ""
	}
	return r.layout.Partitions == 0 || d.RoutingKey != r.layout.Address || d.Exchange != r.layout.hashExchange()
}

func (r *receiver) Ack(_ context.Context, tags []uint64, cumulative int) error {
	socket := r.conn.consuming.socket
	socket.hold()
	defer socket.release()
	for i := max(cumulative-1, 0); i < len(tags); i++ {
		r.acks.Add(1)
		if err := r.ch.Ack(tags[i], i < cumulative); err != nil {
			return fmt.Errorf("acknowledging to queue %q: %w", r.queues[0], err)
		}
	}
	return nil
}

// Close cancels no consumer first: the broker would give back what is on its way
// ahead of what we hold, and let a standby start on a partition too early.
func (r *receiver) Close(ctx context.Context) error {
	return r.conn.finish(ctx, func() error {
		if r.acks.Load() >= ackBacklog {
			_ = r.awaitAcks() // at worst some messages come again
		}
		return r.ch.Close()
	})
}

// ackBacklog is how many acks a channel lets a quorum queue have uncommitted. It
// keeps further ones back until those commit, and forgets them if it closes first.
const ackBacklog = 32

// awaitAcks waits for the commit of commands that do nothing, since acks get no answer.
func (r *receiver) awaitAcks() error {
	l := r.layout
	switch {
	case l.Partitions > 0:
		for i, name := range r.queues {
			// With the lowest priority this consumer only stands by.
			if _, err := r.ch.Consume(name, "standby"+strconv.Itoa(i), false, false, false, false, nil); err != nil {
				return err
			}
		}
	case l.Parking != "":
		// Any such command would take a message from the work queue, but a node's queues share one log.
		suspects := driver.Queue{Subscription: l.Subscription, Kind: driver.Suspects}.Name()
		if n, err := depth(r.ch, suspects); err != nil || n > 0 {
			return err
		}
		for range 2 {
			if _, _, err := r.ch.Get(suspects, false); err != nil {
				return err
			}
		}
	}
	_, err := depth(r.ch, r.queues[0])
	return err
}
