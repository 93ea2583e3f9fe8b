package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/switchyard/switchyard/internal/testserver"
)

func TestCheckReportsDriftAndChangesNothing(t *testing.T) {
	onEach(t, everyKind, func(s *site) {
		before := s.ok("check")
		contains(s, before, "is missing", "topology apply", "at-least-once", "warning: no max_depth", "parked in work.parking")
		same(s, s.ok("check"), before)
		s.ok("topology", "apply")
		s.park(s.service(), numbered(2)...)
		lines := decodeLines[subscriptionReport](s, s.ok("check", "--json"))
		last := lines[len(lines)-1] // drift would follow
		if last.Name != "work" || last.Depths == nil || last.Depths.Parked != 2 {
			s.Errorf("the last line is %+v", last)
		}
	})
}

func TestCheckFailsOnWhatWouldStopTheService(t *testing.T) {
	t.Parallel()
	s := siteOn(t, "rabbitmq")
	s.edit("main: {", "main: {declare: false, ")
	contains(t, s.fails("check"), "the brokers differ")
	s.ok("topology", "apply")
	contains(t, s.ok("check"), "No drift.")

	s.edit("declare: false, ", "")
	s.edit("work: {", "work: {amqp: {queue_type: classic}, ")
	contains(t, s.run(statusFailed, "", "check").stdout, `drift: transport "main"`, "x-queue-type")

	s.edit("retry: []", "retry: [5]")
	s.edit("channel: out", "channel: outt")
	contains(t, s.fails("check"), "switchyard: switchyard.yaml:9", "has no unit", "switchyard: switchyard.yaml:11", `did you mean "out"`)
}

func TestNoPasswordIsPrinted(t *testing.T) {
	t.Parallel()
	const password = "hunter2"
	s := newSite(t, fmt.Sprintf(`transports: {main: {url: "amqp://me:%s@%s/"}}`, password, testserver.SharedRabbitMQ(t).Addr()))
	refused, plan := s.fails("check", "--verbose"), s.ok("topology")+s.ok("topology", "--json")
	contains(t, plan, "amqp://127.0.0.1")
	s.edit("me:", "me:#/")
	if all := refused + plan + s.fails("topology"); strings.Contains(all, password) {
		t.Error(all)
	}
}

func TestTopologyNeedsNoBroker(t *testing.T) {
	t.Parallel()
	s := newSite(t, fmt.Sprintf(`
transports: {main: {url: "amqp://%s"}}
channels: {in: {}, 'say "end"': {from: [{channel: in, topics: [a.*]}]}}
subscriptions: {work: {channel: in, retry: [10s, 2m, 1h]}}
bridges: {across: {subscription: work, to: 'say "end"'}}
`, testserver.Addr(t)))
	contains(t, s.ok("topology"), "10s 2m 1h", "work.parking", "BRIDGE")
	same(t, s.ok("topology", "--mermaid"), `flowchart LR
  subgraph transport5["main"]
    channel0(["in"])
    channel1(["say #34;end#34;"])
    subscription2["work"]
    ladder3{{"10s, 2m, 1h"}}
    parking4[("work.parking")]
  end
  channel0 -->|"a.#42;"| channel1
  channel0 -->|"#35;"| subscription2
  subscription2 <-.->|"retry"| ladder3
  subscription2 -.->|"park"| parking4
  subscription2 ==>|"across"| channel1
`)
}
