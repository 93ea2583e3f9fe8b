package console

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/internal/testserver"
)

func TestFindSeeAndPutBackOnEachTransport(t *testing.T) {
	t.Parallel()
	for name, file := range map[string]func(*testing.T) string{
		"embedded": func(*testing.T) string { return on("embedded:$DIR") },
		"amqp":     func(t *testing.T) string { return on(testserver.SharedRabbitMQ(t).NewVHost(t).URL()) },
		"mqtt": func(t *testing.T) string {
			return fmt.Sprintf(`{transports: {main: {url: "embedded:$DIR"}, devices: {url: %q}}, channels: {c: {transport: devices}},
				subscriptions: {s: {channel: c, retry: [], failures: main}}}`, testserver.SharedMosquitto(t).URL())
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, file(t), Options{})
			odd := failing(1, "tempC must be a number")
			odd[0].Headers["traceparent"] = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
			r.park(slices.Concat(failing(70, "order %d: db:5432 is away"), odd, failing(3, "unknown collar"))...)
			testserver.Eventually(t, "the flow shows them", func() bool { return get[flow](r, "flow").Subscriptions[0].Depths.Parked == 74 })
			if counted := get[flow](r, "flow").Subscriptions[0].Counted; counted != (name != "mqtt") {
				t.Errorf("counted is %v", counted)
			}
			groups := r.groups()
			if got := describe(groups); got != "70 order …: db:5432 is away; 3 unknown collar; 1 tempC must be a number" {
				t.Fatalf("groups: %s", got)
			}
			m := get[message](r, "message?subscription=s&key="+r.rows(groups[2].ID, 1)[0].Key)
			if string(m.Body) != "0" || m.Topic != "t" || m.TraceID != "0af7651916cd43dd8448eb211c80319c" || m.Headers["fail"] != m.Error {
				t.Errorf("message %+v", m)
			}
			r.fixed.Store(true)
			if n := r.order("replay", `"key": %q, "body_base64": %q`, m.Key, base64.StdEncoding.EncodeToString([]byte("38.6"))); n != 1 || r.awaitHandled(1)[0] != "38.6" {
				t.Errorf("replayed %d: %q", n, r.handled)
			}
			dropped := r.order("drop", `"group": %q, "count": 3`, groups[1].ID)
			if left := describe(r.groups()); dropped != 3 || left != "70 order …: db:5432 is away" {
				t.Errorf("dropped %d, leaving %s", dropped, left)
			}
			r.order("replay", `"all": true, "count": 70`)
			if r.awaitHandled(71); len(r.groups()) != 0 || r.get("message?subscription=s&key="+m.Key).Code != 404 {
				t.Errorf("left: %s", describe(r.groups()))
			}
		})
	}
}

// simulate runs a test on the memory transport and a clock of its own.
func simulate(t *testing.T, test func(*rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(newRig(t, on("memory:"), Options{})) })
}

func TestVisitorsShareOneReadingUntilSomeoneAsksForAnother(t *testing.T) {
	simulate(t, func(r *rig) {
		r.park(failing(120, "no")...)
		var visitors sync.WaitGroup
		for range 10 {
			visitors.Go(func() { r.get("parking?subscription=s") })
		}
		visitors.Wait()
		r.park(failing(1, "late")...)
		for page := 1; page <= 3; page++ {
			get[message](r, "message?subscription=s&key="+r.rows(r.groups()[0].ID, page)[0].Key)
			get[flow](r, "flow")
			time.Sleep(time.Minute)
		}
		if r.walks() != 1 {
			r.Errorf("the lot was read %d times", r.walks())
		}
		if r.post("refresh", `{"subscription": "s"}`); describe(r.groups()) != "120 no; 1 late" || r.walks() != 2 {
			r.Errorf("after a refresh: %s in %d readings", describe(r.groups()), r.walks())
		}
		for i := range 3 * maxReadings {
			r.get(fmt.Sprint("parking?subscription=s&search=", i))
		}
		if n := len(r.console.lots.readings); n != maxReadings {
			r.Errorf("%d readings are kept", n)
		}
	})
}

func TestPagingReachesEveryMessageOnce(t *testing.T) {
	simulate(t, func(r *rig) { pageThrough(r, 2*windowSize+70, 3) })
}

func pageThrough(r *rig, n, wantWalks int) {
	r.park(failing(n, "no %d")...)
	id, seen := r.groups()[0].ID, map[string]bool{}
	for page := 1; page <= n/pageSize+2; page++ {
		rows := r.rows(id, page)
		for _, row := range rows {
			seen[row.ID] = true
		}
		if want := min(max(n-(page-1)*pageSize, 0), pageSize); len(rows) != want {
			r.Fatalf("page %d has %d rows, want %d", page, len(rows), want)
		}
	}
	if len(seen) != n || r.walks() != wantWalks {
		r.Errorf("saw %d of %d in %d readings", len(seen), n, r.walks())
	}
}

func TestLongALotOf100000(t *testing.T) {
	if os.Getenv("SWITCHYARD_CHAOS") != "long" {
		t.Skip("set SWITCHYARD_CHAOS=long")
	}
	for name, url := range map[string]string{"embedded": "embedded:$DIR", "amqp": testserver.SharedRabbitMQ(t).NewVHost(t).URL()} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, on(url), Options{})
			for range 10 {
				r.park(failing(10_000, "order %d timed out")...)
			}
			began := time.Now()
			groups := r.groups()
			t.Logf("read in %v", time.Since(began))
			last := r.rows(groups[0].ID, 2000)
			if describe(groups) != "100000 order … timed out" || len(last) != pageSize {
				t.Fatalf("groups %s, and %d on the last page", describe(groups), len(last))
			}
			r.fixed.Store(true)
			if one, rest := r.order("replay", `"key": %q`, last[49].Key), r.order("drop", `"all": true, "count": 100000`); one != 1 || rest != 99_999 {
				t.Errorf("replayed %d and dropped %d", one, rest)
			}
		})
	}
}

func TestAnOrderSparesWhatWasParkedAfterTheOperatorLooked(t *testing.T) {
	simulate(t, func(r *rig) {
		r.park(failing(3, "no")...)
		seen := r.groups()[0]
		time.Sleep(time.Second)
		r.park(failing(4, "no")...)
		r.order("drop", `"key": %q`, r.rows(seen.ID, 1)[0].Key) // by someone else
		n := r.order("drop", `"group": %q, "count": 3, "newest": %q`, seen.ID, seen.Newest.Format(time.RFC3339Nano))
		if left := describe(r.groups()); n != 2 || left != "4 no" {
			r.Errorf("dropped %d, leaving %s", n, left)
		}
		if n := r.order("drop", `"all": true, "count": 3`); n != 3 {
			r.Errorf("dropped %d of a count of 3", n)
		}
	})
}

func TestTwoMessagesWithOneIDAreToldApart(t *testing.T) {
	simulate(t, func(r *rig) {
		twins := failing(2, "no")
		twins[0].ID, twins[1].ID = "twin", "twin"
		r.park(twins[0])
		r.park(twins[1])
		second := r.rows(r.groups()[0].ID, 1)[1].Key
		r.fixed.Store(true)
		if first, again := r.order("replay", `"key": %q`, second), r.order("replay", `"key": %q`, second); first != 1 || again != 0 || r.awaitHandled(1)[0] != "1" {
			r.Errorf("replayed %d, then %d: %q", first, again, r.handled)
		}
	})
}

func TestASearchNarrowsTheListAndTheOrder(t *testing.T) {
	simulate(t, func(r *rig) {
		messages := failing(5, "no")
		messages[1].Body, messages[2].CorrelationID = []byte(`{"pet": "Rex"}`), "REX"
		r.park(messages...)
		if found := describe(get[struct{ Groups []group }](r, "parking?subscription=s&search=+rEx").Groups); found != "2 no" {
			r.Errorf("found %s", found)
		}
		if n := r.order("drop", `"all": true, "search": "rex ", "count": 5`); n != 2 {
			r.Errorf("dropped %d", n)
		}
	})
}

func TestASlowReplayCanBeStoppedAndLosesNothing(t *testing.T) {
	simulate(t, func(r *rig) {
		var log bytes.Buffer
		r.console.lots.logger = slog.New(slog.NewTextHandler(&log, nil))
		r.park(failing(10, "no")...)
		r.fixed.Store(true)
		const order = `{"subscription": "s", "all": true, "count": 10, "rate": 1}`
		if first, second := r.post("replay", order), r.post("drop", order); first.Code != http.StatusAccepted || second.Code != http.StatusConflict {
			r.Fatalf("got %d, then %d", first.Code, second.Code)
		}
		time.Sleep(3 * time.Second)
		r.post("stop", `{"subscription": "s"}`)
		if job := r.awaitJob(); job.State != "stopped" || job.Done != 4 || describe(r.groups()) != "6 no" {
			r.Errorf("job %+v, left %s", job, describe(r.groups()))
		}
		r.awaitHandled(4)
		if r.console.Close(); !strings.Contains(log.String(), "subscription=s messages=4") {
			r.Errorf("logged %q", &log)
		}
	})
}

func TestBadRequestsChangeNothing(t *testing.T) {
	simulate(t, func(r *rig) {
		r.park(failing(1, "no")...)
		for fields, want := range map[string]string{
			`"count": 1`:                                                          "exactly one",
			`"all": true, "key": "k"`:                                             "exactly one",
			`"all": true`:                                                         "Give count",
			`"all": true, "count": 1, "serach": "x"`:                              "serach",
			`"all": true, "count": 1, "rate": -1`:                                 "negative",
			`"all": true, "count": 1, "body_base64": ""`:                          "one message",
			`"group": "other", "count": 1`:                                        "different errors",
			`"all": true, "count": 1, "subscription": "t"`:                        "no subscription",
			`"key": "k", "body_base64": "` + strings.Repeat("A", 2*maxBody) + `"`: "1 MiB",
		} {
			if got := r.post("replay", `{"subscription": "s", %s}`, fields); got.Code/100 != 4 || !strings.Contains(got.Body.String(), want) {
				r.Errorf("%.60s: %d %s, want %q", fields, got.Code, got.Body, want)
			}
		}
		for route, want := range map[string]int{
			"drop": 405, "nothing": 404, "flow?after=x": 400, "parking?subscription=t": 404, "message?subscription=s": 400,
			"messages?subscription=s&group=g": 404, "messages?subscription=s&page=-1": 400, "spool?transport=main": 404,
		} {
			if got := r.get(route); got.Code != want {
				r.Errorf("GET %s: %d %s", route, got.Code, got.Body)
			}
		}
		if r.console.lots.latest("s") != nil || describe(r.groups()) != "1 no" {
			r.Errorf("left: %s", describe(r.groups()))
		}
	})
}

func TestALargeBodyIsCutButCanBeDownloaded(t *testing.T) {
	simulate(t, func(r *rig) {
		body := bytes.Repeat([]byte("<p>"), maxBody)
		r.park(envelope.Envelope{Topic: "t", Body: body})
		which := "?subscription=s&key=" + r.rows(r.groups()[0].ID, 1)[0].Key
		if m := get[message](r, "message"+which); len(m.Body) != maxBody || m.Size != len(body) {
			r.Errorf("%d of %d bytes", len(m.Body), m.Size)
		}
		if got := r.get("body" + which); !bytes.Equal(got.Body.Bytes(), body) || got.Header().Get("Content-Disposition") != "attachment" {
			r.Errorf("%d bytes with %v", got.Body.Len(), got.Header())
		}
	})
}
