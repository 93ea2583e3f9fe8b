package drivertest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/transport"
)

var faults = []behaviour{
	{"SubscriptionsAndPublishersReturnAfterACut", returnsAfterCut},
	{"UnconfirmedMessagesAreResentInOrder", resendsInOrder},
	{"NoCallOutlivesItsContextOnASilentNetwork", silence},
	{"ASlowMessageHoldsBackNoAckAndNoAckCoversIt", slowMessage},
	{"ShutdownFinishesWhatRunsAndGivesTheRestBackUnrun", drains},
	{"TheSpoolBridgesAnOutageAndARestart", spools},
	{"ReconnectsLeaveNoGoroutineBehind", leaks},
}

func returnsAfterCut(r *rig) {
	r.subscription("all", broker.SubscriptionConfig{})
	b := r.open()
	in := r.collect(b, "all")
	for i := range 3 {
		id := fmt.Sprint(i)
		r.publish(b, note(id, "t"))
		for receive(r, in, "message "+id).ID != id {
			continue // the last one may come again: its ack was cut off
		}
		r.cut(b)
	}
}

func resendsInOrder(r *rig) {
	r.need(r.caps.Durable, "Durable")
	r.subscription("all", broker.SubscriptionConfig{})
	b := r.open()
	if !r.caps.DeclaresSubscriptions {
		r.must(r.handle(b, "all", newInbox().accept).Stop(r.ctx))
	}
	messages, _ := numbered(600, 1)
	var receipts []*transport.Receipt
	for i := 0; i < len(messages); i += 200 {
		receipts = append(receipts, b.PublishAsync(r.ctx, "events", messages[i:i+200]...))
		r.cut(b)
	}
	for _, receipt := range receipts {
		r.must(receipt.Wait(r.ctx))
	}
	r.expectInOrder(r.collect(b, "all"), len(messages))
}

// expectInOrder checks that numbered messages first come in order. Repeats may lie between.
func (r *rig) expectInOrder(in inbox, n int) {
	r.Helper()
	for next := 0; next < n; {
		got, err := strconv.Atoi(receive(r, in, fmt.Sprint("message ", next)).ID)
		if err != nil || got > next {
			r.Fatalf("message %d came before %d (%v)", got, next, err)
		}
		if got == next {
			next++
		}
	}
}

func silence(r *rig) {
	r.need(r.subject.Silence != nil, "a network")
	r.subscription("all", broker.SubscriptionConfig{})
	b := r.open()
	in := r.collect(b, "all")
	r.publish(b, note("before", "t"))
	r.expect(in, "before")
	// A call that ignored its context would hang until the test's own limit.
	within := func(what string, call func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(r.ctx, 100*time.Millisecond)
		defer cancel()
		result := make(chan error, 1)
		go func() { result <- call(ctx) }()
		return receive(r, result, what+" to return")
	}

	restore := sync.OnceFunc(r.subject.Silence())
	defer restore()
	err := within("Publish", func(ctx context.Context) error { return b.Publish(ctx, "events", note("during", "t")) })
	if r.caps.Durable && !errors.Is(err, context.DeadlineExceeded) {
		r.Errorf("publishing into the silence gave %v", err)
	}
	r.eventually("the heartbeat notices", func() bool { return mainHealth(b).State == transport.StateDown })
	restore()
	r.eventually("the broker is up again", func() bool { return b.Health().Up })
	r.publish(b, note("after", "t"))
	for receive(r, in, "a message after the silence").ID != "after" {
		continue
	}

	defer r.subject.Silence()()
	b.PublishAsync(r.ctx, "events", note("unflushed", "t"))
	if err := within("Close", b.Close); r.caps.Durable && err == nil {
		r.Error("Close kept quiet about an unconfirmed message")
	}
}

func slowMessage(r *rig) {
	r.need(!r.caps.OneAtATime, "several unacked deliveries: it is OneAtATime")
	r.need(r.caps.Durable, "Durable")
	r.subscription("work", broker.SubscriptionConfig{Prefetch: 4})
	b := r.open()
	in, started := newInbox(), newInbox()
	consumer := r.handle(b, "work", func(ctx context.Context, m *message) error {
		if m.ID != "slow" {
			return in.accept(ctx, m)
		}
		started <- m.Envelope
		<-ctx.Done()
		return ctx.Err()
	})
	slow := note("slow", "t")
	slow.CorrelationID = "another"
	messages, ids := numbered(50, 1)
	r.publish(b, append([]envelope.Envelope{slow}, messages...)...)
	r.expect(started, "slow")
	r.expect(in, ids...) // far more than the prefetch, so their acks got past

	ended, cancel := context.WithCancel(r.ctx)
	cancel()
	if err := consumer.Stop(ended); !errors.Is(err, context.Canceled) {
		r.Errorf("a Stop that was cut short gave %v", err)
	}
	receive(r, consumer.Done(), "the consumer to stop")
	attempts := make(chan int, 1)
	r.handle(b, "work", func(_ context.Context, m *message) error {
		if m.ID == "slow" {
			attempts <- m.Attempt
		}
		return nil
	})
	if attempt := receive(r, attempts, "the slow message to come again"); attempt != 0 {
		r.Errorf("it came again as attempt %d", attempt)
	}
}

func drains(r *rig) {
	r.need(r.caps.Durable, "Durable")
	r.channel("out", broker.ChannelConfig{})
	r.subscription("work", broker.SubscriptionConfig{})
	r.subscription("out", broker.SubscriptionConfig{Channel: "out"})
	b, successor := r.open(), r.open()
	out := r.collect(successor, "out")
	started, release := newInbox(), make(chan struct{})
	consumer := r.handle(b, "work", func(ctx context.Context, m *message) error {
		started <- m.Envelope
		select {
		case <-release:
		case <-r.ctx.Done():
		}
		m.Emit("out", note("output of "+m.ID, "t"))
		return ctx.Err()
	})
	messages, ids := numbered(10, 1)
	r.publish(b, messages...)
	r.expect(started, "0")
	closed := make(chan error, 1)
	go func() { closed <- b.Close(r.ctx) }()
	r.eventually("intake has stopped", func() bool { return b.Health().Subscriptions[1].State == transport.StateStopped })
	close(release)
	r.must(receive(r, closed, "Close"))
	if len(started) > 0 || !errors.Is(consumer.Err(), transport.ErrClosed) {
		r.Errorf("%d more messages started, and the consumer ended with %v", len(started), consumer.Err())
	}
	if err := b.Publish(r.ctx, "events", note("late", "t")); !errors.Is(err, transport.ErrClosed) || !errors.Is(err, transport.ErrNotSent) {
		r.Errorf("publishing after Close gave %v", err)
	}
	r.expect(out, "output of 0")
	rest := newInbox()
	r.handle(successor, "work", func(ctx context.Context, m *message) error {
		if m.Attempt != 0 {
			r.Errorf("message %s spent a rung", m.ID)
		}
		return rest.accept(ctx, m)
	})
	r.expect(rest, ids[1:]...)
}

func spools(r *rig) {
	r.need(r.caps.Durable, "Durable")
	r.subscription("all", broker.SubscriptionConfig{})
	in := r.collect(r.open(), "all")
	spooling := r.subject.Transport
	spooling.Spool = &broker.SpoolConfig{Dir: r.TempDir()}
	r.config.Transports["main"] = spooling
	messages, _ := numbered(90, 1)

	r.driver.setOffline(true)
	first := r.open()
	r.publish(first, messages[:30]...)
	r.must(first.Close(r.ctx))
	second := r.open()
	r.publish(second, messages[30:60]...)
	if h := second.Health(); h.Up || h.Channels[0].Spooled != 60 {
		r.Errorf("health while spooling: %+v", h)
	}
	r.driver.setOffline(false)
	for _, m := range messages[60:] {
		r.publish(second, m)
	}
	r.expectInOrder(in, len(messages))
	r.eventually("the spool is empty", func() bool { return second.Health().Channels[0].Spooled == 0 })
}

func leaks(r *rig) {
	r.subscription("all", broker.SubscriptionConfig{})
	r.open() // an in-process server, if any, starts here and is not counted
	// Goroutines inherit labels, which tell this test's from those of its neighbours.
	pprof.Do(r.ctx, pprof.Labels("drivertest", r.prefix), func(context.Context) {
		b := r.open()
		in := r.collect(b, "all")
		for i := range 4 {
			r.cut(b)
			r.publish(b, note(fmt.Sprint(i), "t"))
			receive(r, in, "a message")
		}
		r.must(b.Close(r.ctx))
	})
	var left []string
	defer func() {
		if len(left) > 0 {
			r.Log(strings.Join(left, "\n\n"))
		}
	}()
	r.eventually("every goroutine has ended", func() bool {
		var profile bytes.Buffer
		r.must(pprof.Lookup("goroutine").WriteTo(&profile, 1))
		left = nil
		for stack := range strings.SplitSeq(profile.String(), "\n\n") {
			if strings.Contains(stack, `"drivertest":"`+r.prefix) {
				left = append(left, stack)
			}
		}
		return len(left) == 0
	})
}
