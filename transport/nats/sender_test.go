package nats_test

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/nats"
)

func TestAnyTextSurvivesInFieldsAndHeadersAndTheServerActsOnNone(t *testing.T) {
	t.Parallel()
	r, c := connect(t, shared(t).URL()), newChannel()
	s := newSubscription(c)
	r.declare(s)
	e := envelope.Envelope{
		ID: "a\r\nNats-Rollup: all", Type: " spaced ", CorrelationID: "é\x00", CausationID: "100%", ReplyTo: "x",
		ContentType: "text/plain;\tq=1", Time: time.Unix(1, 23).UTC(), Deadline: time.Unix(4e9, 5).UTC(), Body: []byte("body"),
		Headers: map[string]string{
			"Nats-Msg-Id": "same", "nats-rollup": "all", "Nats-Expected-Stream": "other", "Nats-Sequence": "9",
			"Status": "503", "Content-Type": "mine", "Switchyard-Id": "forged", "Switchyard-Header": "a=b",
			"case": "lower", "Case": "upper", "": "nameless", "empty": "", "a b:c\n": " \t", "größe": "\xff",
			"decoy": "Nats-Schedule-TargetNats-Schedule-Target", "percent": "%41+",
		},
	}
	r.send(on(c), e, e) // a message id would swallow the second
	r.send(driver.Target{Queue: driver.Queue{Subscription: s, Kind: driver.Rung, Delay: time.Millisecond}}, e)
	r.send(driver.Target{Queue: queue(s, driver.Parking)}, e)
	lot, err := r.Conn.(driver.Browser).Browse(patient(t), s)
	check(t, err)
	for i, d := range append(take(t, r.receiver(s, 3), 3), take(t, lot, 1)...) {
		if !reflect.DeepEqual(d.Envelope, e) {
			t.Errorf("copy %d is\n%#v, want\n%#v", i, d.Envelope, e)
		}
	}
}

func TestAForeignClientReadsAndWritesPlainMessages(t *testing.T) {
	t.Parallel()
	r, c := connect(t, shared(t).URL()), newChannel()
	s := newSubscription(c)
	r.declare(s)
	foreign, err := r.js().Conn().SubscribeSync("$SY.parked." + flat(s.Parking))
	check(t, err)
	_, err = r.js().PublishMsg(patient(t), &natsgo.Msg{
		Subject: flat(c.Address) + ".a/b.c", Data: []byte("{}"),
		Header: natsgo.Header{"Nats-Msg-Id": {"7"}, "Via": {"x", "y"}, "Switchyard-Time": {"noon"}},
	})
	check(t, err)
	d := take(t, r.receiver(s, 1), 1)[0]
	if d.ID != "7" || d.Topic != envelope.Topic("a/b", "c") || !reflect.DeepEqual(d.Headers, map[string]string{"Via": "x, y", "Switchyard-Time": "noon"}) {
		t.Fatalf("got %+v", d)
	}
	d.Topic, d.Type = "", "order"
	delete(d.Headers, "Switchyard-Time")
	check(t, r.try(driver.Target{Queue: queue(s, driver.Parking)}, []driver.Outgoing{{Message: &d.Message, Seq: 1}})[0])
	msg, err := foreign.NextMsgWithContext(patient(t))
	check(t, err)
	want := natsgo.Header{"Switchyard-Id": {"7"}, "Switchyard-Type": {"order"}, "Via": {"x", "y"}}
	if !reflect.DeepEqual(msg.Header, want) || string(msg.Data) != "{}" {
		t.Fatalf("on the wire: %v %s", msg.Header, msg.Data)
	}
}

func TestWhatBreaksALimitIsRefusedAloneAndWhatFitsCanStillBeParked(t *testing.T) {
	t.Parallel()
	r, c := connect(t, shared(t).URL()), newChannel()
	s := newSubscription(c)
	r.declare(s)
	capabilities, err := nats.Driver{}.Check(&driver.Transport{}, topology(s))
	check(t, err)
	largest := envelope.Envelope{Topic: strings.Repeat("t", 3000), Body: make([]byte, capabilities.MaxBody)}
	outcomes := r.try(on(c), outgoing(
		envelope.Envelope{Body: make([]byte, 1<<20-100)},
		envelope.Envelope{Headers: map[string]string{"a": strings.Repeat("x", 60_000)}},
		envelope.Envelope{Topic: strings.Repeat("t", 5000)},
		envelope.Envelope{Topic: "a 0\r\nPUB b"},
		envelope.Envelope{Topic: "a.>"},
		largest))
	for i, want := range []string{"max_payload", "headers take", "shorter topic", "blank space", "wildcard"} {
		wantError(t, outcomes[i], want)
	}
	check(t, outcomes[5])
	largest.Headers = map[string]string{"switchyard-topic": largest.Topic, "switchyard-error": strings.Repeat("\n", 4096)}
	r.send(driver.Target{Queue: driver.Queue{Subscription: s, Kind: driver.Rung, Delay: time.Millisecond}}, largest)
	r.send(driver.Target{Queue: queue(s, driver.Parking)}, largest)
	take(t, r.receiver(s, 2), 2)
}

func TestAFullChannelRefusesWhileRetriesGoOn(t *testing.T) {
	t.Parallel()
	r, c := connect(t, shared(t).URL()), newChannel(nats.ChannelBlock{MaxMessages: 2})
	s := newSubscription(c)
	r.declare(s)
	outcomes := r.try(on(c), outgoing(numbered(1, 3)...))
	if outcomes[0] != nil || outcomes[1] != nil || !errors.Is(outcomes[2], driver.ErrFull) {
		t.Fatalf("got %v", outcomes)
	}
	r.send(driver.Target{Queue: queue(s, driver.Work)}, numbered(4, 1)...)
}

func TestASenderIsLostWhenItsStreamIsDeletedEvenIfAWatcherHidesThat(t *testing.T) {
	t.Parallel()
	for watched, want := range map[bool]string{false: "is missing", true: "has not confirmed"} {
		r, c := connect(t, shared(t).URL(), nats.TransportBlock{Heartbeat: 3 * time.Second}), newChannel()
		r.declare(newSubscription(c))
		s, e := r.sender(on(c))
		if watched {
			_, err := r.Conn.(driver.Watcher).Watch(patient(t), c, "#")
			check(t, err)
		}
		check(t, r.js().DeleteStream(patient(t), flat(c.Address)))
		check(t, s.Send(patient(t), outgoing(numbered(1, 1)...)))
		wantError(t, next(t, e.lost), flat(c.Address), want)
	}
}

func TestPatternsMatchAsEverywhereAndDeliverOnce(t *testing.T) {
	t.Parallel()
	r, c := connect(t, shared(t).URL()), newChannel()
	topics := []string{"", "a", "b", "a.b", "a.a", "b.b", "a.b.c", envelope.Topic("a", ""), envelope.Topic("a.b >")}
	var subs []*driver.Subscription
	for _, patterns := range [][]string{{"#"}, {""}, {"*"}, {"a.#"}, {"*.#"}, {"a.*", "*.b"}, {"a.#", "a.b", "a.*.#", "a.b"}, {"#", "a"}} {
		subs = append(subs, newSubscription(c, patterns...))
		subs[len(subs)-1].Parking = ""
	}
	r.declare(subs...)
	r.send(on(c), withTopics(topics...)...)
	for _, s := range subs {
		wantTopics(t, r, s, slices.DeleteFunc(slices.Clone(topics), func(topic string) bool {
			return !slices.ContainsFunc(s.Topics, func(p string) bool { return envelope.Match(p, topic) })
		})...)
	}
}

// wantTopics checks all that a subscription holds, in any order.
func wantTopics(t *testing.T, r *rig, s *driver.Subscription, want ...string) {
	t.Helper()
	rx := r.receiver(s, 100)
	deliveries := take(t, rx, len(want))
	var got []string
	for _, d := range deliveries {
		got = append(got, d.Topic)
	}
	ack(t, rx, deliveries...)
	check(t, rx.Close(patient(t)))
	slices.Sort(got)
	slices.Sort(want)
	if left := r.depth(queue(s, driver.Work)); !slices.Equal(got, want) || left > 0 {
		t.Fatalf("%q got %q and %d more, want %q", s.Topics, got, left, want)
	}
}

func TestBindingsDeliverOnceThroughChainsDiamondsAndCycles(t *testing.T) {
	t.Parallel()
	r := connect(t, shared(t).URL())
	top, left, right, bottom := newChannel(), newChannel(), newChannel(), newChannel()
	left.From = []driver.Binding{{Channel: top, Topics: []string{"a.#"}}}
	right.From = []driver.Binding{{Channel: top, Topics: []string{"*.x", "*.y"}}}
	bottom.From = []driver.Binding{{Channel: left, Topics: []string{"#"}}, {Channel: right, Topics: []string{"#"}}}
	top.From = []driver.Binding{{Channel: bottom, Topics: []string{"#"}}}
	s := newSubscription(bottom, "*.x", "a")
	r.declare(s)
	watch, err := r.Conn.(driver.Watcher).Watch(patient(t), bottom, "*.x")
	check(t, err)
	r.send(on(top), withTopics("a.x", "a", "b", "b.y", "b.x")...)
	r.send(on(bottom), withTopics("c.x", "c.y")...)
	wantTopics(t, r, s, "a.x", "a", "b.x", "c.x")
	if got := take(t, watch, 3); got[0].Topic != "a.x" || got[1].Topic != "b.x" || got[2].Topic != "c.x" {
		t.Fatalf("the watcher saw %+v", got)
	}
}

func TestAReplyGoesToAnInboxAndNowhereElse(t *testing.T) {
	t.Parallel()
	r, c := connect(t, shared(t).URL()), newChannel()
	r.declare(newSubscription(c))
	replies, e := make(chan driver.Message, 1), newEars()
	_, replyTo, err := r.Conn.(driver.Requester).Caller(patient(t), c, newEars(), func(m driver.Message) { replies <- m })
	check(t, err)
	replier, err := r.Conn.(driver.Requester).Replier(patient(t), e)
	check(t, err)
	check(t, replier.Send(patient(t), outgoing(envelope.Envelope{Topic: flat(c.Address)}, envelope.Envelope{Topic: replyTo, CausationID: "q"})))
	wantError(t, next(t, e.confirms).err, "_INBOX")
	check(t, next(t, e.confirms).err)
	if got := next(t, replies); got.CausationID != "q" {
		t.Fatalf("got %+v", got)
	}
}
