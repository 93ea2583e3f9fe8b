package console

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/switchyard/switchyard/internal/testserver"
	"github.com/switchyard/switchyard/transport"
)

func TestSamplingKeepsTenMinutesAndEndsWhenNobodyLooks(t *testing.T) {
	simulate(t, func(r *rig) {
		get[flow](r, "flow")
		r.park(failing(3, "no")...)
		var history []sample
		for range 3 {
			time.Sleep(5 * time.Minute)
			history = get[flow](r, "flow").History
		}
		if len(history) != 300 || history[299].Subscriptions["s"].Parked != 3 || history[299].Confirmed["c"] != 3 {
			r.Fatalf("%d samples, the last %+v", len(history), history[len(history)-1])
		}
		if newer := get[flow](r, fmt.Sprint("flow?after=", history[289].At)).History; len(newer) < 10 || len(newer) > 11 {
			r.Errorf("%d samples came after the tenth from last", len(newer))
		}
		r.groups()
		time.Sleep(time.Hour)
		if history := get[flow](r, "flow").History; len(history) != 1 || len(r.console.lots.readings) != 0 {
			r.Errorf("after an hour alone: %d samples and %d readings", len(history), len(r.console.lots.readings))
		}
	})
}

func TestALotDoesNotSeemToDrainWhileItIsRead(t *testing.T) {
	s := newSampler(nil, nil, nil)
	for _, step := range []struct {
		counted int
		walked  bool
		want    int
	}{{900, false, 900}, {0, true, 900}, {20, false, 20}} {
		if s.store("s", depths{Depths: transport.Depths{Parked: step.counted}}, step.walked); s.depthsOf("s").Parked != step.want {
			t.Errorf("%+v gave %d", step, s.depthsOf("s").Parked)
		}
	}
}

func TestAnOutageIsShownAndNoPasswordIs(t *testing.T) {
	t.Parallel()
	proxy := testserver.StartProxy(t, testserver.StartNATS(t, testserver.NATSOptions{Username: "app", Password: "hunter2"}).URL())
	r := newRig(t, on(proxy.URL()), Options{})
	messages := failing(1, "dial redis://:hunter2@cache: refused")
	messages[0].Headers["Authorization"] = "Bearer hunter2"
	r.park(messages...)
	id := r.groups()[0].ID
	var shown string
	for _, route := range []string{"flow", "parking?subscription=s", "messages?subscription=s&group=" + id, "message?subscription=s&key=" + r.rows(id, 1)[0].Key} {
		shown += r.get(route).Body.String()
	}
	proxy.Refuse()
	proxy.Cut()
	testserver.Eventually(t, "the outage shows", func() bool {
		f := get[flow](r, "flow")
		return !f.Up && f.Transports[0].State == transport.StateDown && f.Subscriptions[0].Depths.Parked == -1 &&
			f.Subscriptions[0].Depths.Error == `transport "main" is down`
	})
	if shown += r.get("flow").Body.String(); strings.Contains(shown, "hunter2") || !strings.Contains(shown, "@cache") {
		t.Errorf("shown: %s", shown)
	}
	proxy.Restore(t)
}

func TestRefusedMessagesInTheSpoolCanBeSeenReplayedAndDropped(t *testing.T) {
	t.Parallel()
	proxy := testserver.StartProxy(t, testserver.SharedRabbitMQ(t).NewVHost(t).URL())
	r := newRig(t, fmt.Sprintf(`{transports: {main: {url: %q, spool: {dir: "$DIR"}}}, channels: {c: {unroutable: error}},
		subscriptions: {s: {channel: c, topics: [wanted]}}}`, proxy.URL()), Options{})
	await := func(waiting, refused int) (parts map[string]spoolPart) {
		testserver.Eventually(t, fmt.Sprint(waiting, " wait and ", refused, " are refused"), func() bool {
			parts = get[map[string]spoolPart](r, "spool?transport=main")
			return parts["waiting"].Count == waiting && parts["refused"].Count == refused
		})
		return parts
	}
	proxy.Refuse()
	proxy.Cut()
	testserver.Eventually(t, "the transport is down", func() bool { return !r.broker.Health().Up })
	r.must(r.broker.Publish(t.Context(), "c", failing(60, "")...))
	if shown := await(60, 0)["waiting"].Messages; len(shown) != pageSize {
		t.Errorf("%d are shown", len(shown))
	}
	proxy.Restore(t)
	if first := await(0, 60)["refused"].Messages[0]; first.Refusal == "" || first.Channel != "c" {
		t.Errorf("the first is %+v", first)
	}
	if got := r.post("spool-drop", `{"transport": "main", "count": 59}`); got.Code != 409 {
		t.Errorf("dropping more than were seen: %d", got.Code)
	}
	for _, route := range []string{"spool-replay", "spool-drop"} {
		await(0, 60)
		if got := r.post(route, `{"transport": "main", "count": 60}`); got.Body.String() != "{\"done\":60}\n" {
			t.Errorf("%s: %d %s", route, got.Code, got.Body)
		}
	}
	await(0, 0)
}
