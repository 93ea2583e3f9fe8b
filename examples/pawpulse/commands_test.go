package main

import (
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/switchyard/switchyard/internal/testserver"
)

func TestTheDemoShowsEverythingAndCanRunAgain(t *testing.T) {
	t.Parallel()
	s := embeddedSite(t, "PAWPULSE_DATA="+filepath.Join(t.TempDir(), "50% café? #1"))
	for run := range 2 {
		demo := s.start("demo")
		demo.WaitLine(t, "Ctrl-C ends the demo")
		if run == 0 {
			typed := exec.Command("sh", "-c", demo.WaitLine(t, "mosquitto_pub"))
			typed.Env = []string{"PATH=" + filepath.Dir(testserver.Program(t, "mosquitto_pub"))}
			must(t, typed.Run())
			demo.WaitLine(t, "collar-007: alert fever")
			wantMatch(t, s.run("triage"), `^1 parked$`)

			response, err := http.Get(regexp.MustCompile(`http://127.0.0.1:\S+`).FindString(demo.WaitLine(t, "console")))
			must(t, err)
			page, err := io.ReadAll(response.Body)
			must(t, err)
			must(t, response.Body.Close())
			wantMatch(t, response.Status+"\n"+string(page), `^200 `, `<html`)
		}
		if status := demo.Stop(t); status != 0 {
			t.Errorf("the demo ended with status %d", status)
		}
		wantMatch(t, demo.Output(),
			`collar-luna: alert fever`, `collar-luna: duplicate reading`, `collar-luna: stale reading`, `collar-milo: alert offline`,
			`collar-rex: retry 3 in 1000ms`, `collar-rex: parked after 3 attempts: tempC must be a number`,
			`duplicates skipped +1\n +stale readings ignored +1$`, `retries +3\n +readings parked +1$`, `^collar-luna +online .* fever$`)
		if strings.Contains(demo.Output(), "level=") {
			t.Errorf("the demo logged trouble:\n%s", demo.Output())
		}
	}
}

func TestTheDemoRunsOnRealServersToo(t *testing.T) {
	t.Parallel()
	demo := serverSite(t).start("demo")
	demo.WaitLine(t, "Ctrl-C ends the demo")
	wantMatch(t, demo.Output(), `main at amqp://127.0.0.1`, `alert fever`, `duplicate reading`, `stale reading`, `alert offline`, `parked after 3 attempts`)
}

func TestTheDemoEndsByItselfAndAvoidsATakenPort(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	out := embeddedSite(t, "PAWPULSE_MQTT_LISTEN="+taken.Addr().String()).run("demo", "--duration", "300ms")
	wantMatch(t, out, `^Summary$`, `mqtt://127.0.0.1:`)
	if strings.Contains(out, taken.Addr().String()+",") {
		t.Errorf("the demo names the port that was taken:\n%s", out)
	}
}

func TestBadPayloadsParkWithAPlainReason(t *testing.T) {
	t.Parallel()
	s := embeddedSite(t, "RETRY_DELAYS=1,2,3", "FEVER_C=38")
	s.ingest()
	worker := s.worker()
	reasons := map[string]string{
		"":             "the body is empty",
		"\x1b[2Jhello": "the body is not JSON",
		`{"id":"r-1","deviceId":"c","activity":1,"ts":1700000000000}`:  "tempC is missing",
		reading("c", "r-2", 38, time.Now().Add(time.Hour).UnixMilli()): "ts is more than 5m0s in the future",
		reading("other", "r-3", 38, past):                              `deviceId is "other", but the reading was sent as one of "c"`,
	}
	for payload := range reasons {
		s.send("c", payload)
	}
	for _, reason := range reasons {
		worker.WaitLine(t, "retry 3 in 3ms: "+reason)
		worker.WaitLine(t, "parked after 3 attempts: "+reason)
	}
	s.send("c", reading("c", "r-4", 38.1, past))
	worker.WaitLine(t, "c: alert fever") // by the lowered threshold, and not silenced by the future
	wantMatch(t, s.run("triage"), `^5 parked$`, `body: +\\u001b\[2Jhello$`)
	wantMatch(t, s.run("triage", "--subscription", "pets.ingest"), `^0 parked$`)
}

func TestAWorkerNeedsNoMQTTBrokerAndTakesItsOwnFile(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "own.yaml")
	must(t, os.WriteFile(file, []byte(strings.Replace(string(builtIn), "parking: vitals.parking", "parking: sick.bay", 1)), 0o600))
	s := embeddedSite(t)
	wantMatch(t, s.run("topology", "--config", file), `^vitals.work .* 5s 30s 2m0s +sick.bay$`)
	s.worker("MQTT_URL=mqtt://" + testserver.Addr(t))
}

func TestMistakesEndACommandWithTheWayOut(t *testing.T) {
	t.Parallel()
	s := embeddedSite(t, "STORE_URL=memory:")
	for words, want := range map[string]string{
		"RETRY_DELAYS=2s,3s worker": `"2s" is not a whole number of milliseconds.*2000,3000,4000`,
		"LOW_C=40 worker":           `low threshold \(40\) must lie below the fever threshold \(39.5\)`,
		"PREFETCH=many worker":      `prefetch: "many" is not a whole number`,
		"BROKER_URL=amqp://me:se/cret@" + testserver.Addr(t) + " worker": `transports.main.url: it is not a URL`,
		"BROKER_URL=mqtt://" + testserver.Addr(t) + " worker":            `WORK_TRANSPORT=devices`,
		"DEVICE_ID=a/b collar":                 `choose one with no space, /`,
		"BROKER_URL=memory: triage replay r-9": `nothing is parked under \["r-9"\]`,
		"demo --console-listen 0.0.0.0:0":      `give a loopback address`,
	} {
		p := s.start(strings.Fields(words)...)
		if status := p.Wait(t); status == 0 || strings.Contains(p.Output(), "cret") {
			t.Errorf("%s ended with status %d and printed:\n%s", words, status, p.Output())
		}
		wantMatch(t, p.Output(), want)
	}
}

func TestRetryDelaysAreMilliseconds(t *testing.T) {
	for text, want := range map[string]ladder{
		"2000,3000,4000": {2 * time.Second, 3 * time.Second, 4 * time.Second},
		" 2000, 3000,\r": {2 * time.Second, 3 * time.Second},
		"":               nil,
	} {
		var got ladder
		if err := got.UnmarshalText([]byte(text)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
}
