package nats_test

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/nats"
)

func TestAddressesThatLookAlikeStayApart(t *testing.T) {
	t.Parallel()
	r, stem := connect(t, shared(t).URL()), unique("n")
	var subs []*driver.Subscription
	for _, tail := range []string{"", ".b", "_b", "~b", "=7Eb", " b", "/b", ".>", "+retry", "é%s"} {
		c := &driver.Channel{Address: stem + tail}
		subs = append(subs, &driver.Subscription{Address: stem + tail, Channel: c})
	}
	subs[0].Parking = stem
	r.declare(subs...)
	for _, s := range subs {
		r.send(on(s.Channel), withTopics("b")...)
	}
	for _, s := range subs {
		wantTopics(t, r, s, "b")
	}
}

func drift(t *testing.T, r *rig, s *driver.Subscription) string {
	t.Helper()
	found, err := r.Conn.(driver.Inspector).Drift(patient(t), topology(s))
	check(t, err)
	return strings.Join(found, "\n")
}

func TestChangedTopicsShowAsDriftAndUpdateTheConsumer(t *testing.T) {
	t.Parallel()
	r, c := connect(t, shared(t).URL()), newChannel()
	before := newSubscription(c, "a")
	if got := drift(t, r, before); strings.Count(got, "missing") != 6 {
		t.Fatalf("before declaring, the drift is:\n%s", got)
	}
	r.declare(before)
	r.send(on(c), withTopics("a", "b")...)
	for _, topics := range [][]string{{"a", "b"}, {"#"}, {"a", "c"}} {
		after := *before
		after.Topics = topics
		if got := drift(t, r, &after); !strings.Contains(got, "topics") {
			t.Fatalf("the drift to %q is %q", topics, got)
		}
		r.declare(&after)
		if got := drift(t, r, &after); got != "" {
			t.Fatalf("after declaring, the drift is %q", got)
		}
	}
	r.send(on(c), withTopics("b", "c")...)
	wantTopics(t, r, before, "a", "c")
}

func TestANewSubscriptionStartsWithNewMessages(t *testing.T) {
	t.Parallel()
	r, c := connect(t, shared(t).URL()), newChannel()
	r.declare(newSubscription(c))
	r.send(on(c), withTopics("old")...)
	late := newSubscription(c)
	r.declare(late)
	r.send(on(c), withTopics("new")...)
	wantTopics(t, r, late, "new")
}

func TestAClashIsPermanentAndNamesBothValues(t *testing.T) {
	t.Parallel()
	r, c := connect(t, shared(t).URL()), newChannel()
	r.declare(newSubscription(c))
	declare := func(c *driver.Channel) error { return r.Declare(patient(t), topology(newSubscription(c))) }
	wantPermanent(t, declare(&driver.Channel{Address: c.Address, Transient: true}), flat(c.Address), "persistent", "File", "Memory")
	wantPermanent(t, declare(&driver.Channel{Address: c.Address, Blocks: driver.Blocks{nats.ChannelBlock{Replicas: 3}}}), "replicas is 1", "needs 3")
	wantPermanent(t, declare(newChannel(nats.ChannelBlock{Replicas: 3})), "replicas")
	wantPermanent(t, declare(newChannel(nats.ChannelBlock{SubjectPrefix: new(flat(c.Address) + ".x")})), "overlap")

	lossy := newSubscription(c)
	_, err := r.js().CreateConsumer(patient(t), flat(c.Address), jetstream.ConsumerConfig{Durable: flat(lossy.Address), MaxDeliver: 3})
	check(t, err)
	wantPermanent(t, r.Declare(patient(t), topology(lossy)), flat(lossy.Address), "max_deliver is 3")
}

func TestSomeoneElsesStreamAndConsumerAreUsedAsTheyAre(t *testing.T) {
	t.Parallel()
	r, stream := connect(t, shared(t).URL()), flat(unique("ORDERS"))
	c := newChannel(nats.ChannelBlock{Stream: stream, SubjectPrefix: new("")})
	s := newSubscription(c)
	c.Existing, s.Existing = true, true
	wantPermanent(t, r.Declare(patient(t), topology(s)), stream, "does not exist")
	_, err := r.js().CreateStream(patient(t), jetstream.StreamConfig{Name: stream, Subjects: []string{stream + ".eu.*"}})
	check(t, err)
	wantPermanent(t, r.Declare(patient(t), topology(s)), flat(s.Address), "does not exist")
	_, err = r.js().CreateConsumer(patient(t), stream, jetstream.ConsumerConfig{Durable: flat(s.Address), MaxRequestBatch: 1})
	check(t, err)
	r.declare(s)
	outcomes := r.try(on(c), outgoing(withTopics(stream+".eu.1", stream+".us.1", stream+".eu.2")...))
	wantError(t, outcomes[1], stream+".us.1", "subject_prefix")
	wantTopics(t, r, s, stream+".eu.1", stream+".eu.2")
}

func TestCheckReportsEveryBadSetting(t *testing.T) {
	t.Parallel()
	c := newChannel(nats.ChannelBlock{Stream: "a.b", SubjectPrefix: new(""), MaxMessages: -1})
	s := withAckWait(newSubscription(c), 1)
	s.Address = strings.Repeat("é", 50)
	_, err := nats.Driver{}.Check(&driver.Transport{Blocks: driver.Blocks{nats.TransportBlock{Replicas: 9, MaxPayload: 1, Heartbeat: -1}}},
		driver.Topology{Channels: []*driver.Channel{c}, Subscriptions: []*driver.Subscription{s}})
	wantError(t, err, "replicas", "max_payload", "heartbeat", "stream is", "subject_prefix", "max_messages", "ack_wait", "shorter address")
}
