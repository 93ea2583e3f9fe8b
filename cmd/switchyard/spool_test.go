package main

import (
	"fmt"
	"testing"

	"github.com/switchyard/switchyard/internal/testserver"
)

func TestSpooledMessagesAreListedAndFlushed(t *testing.T) {
	t.Parallel()
	proxy := testserver.StartProxy(t, testserver.SharedRabbitMQ(t).NewVHost(t).URL())
	s := newSite(t, fmt.Sprintf(`
transports: {main: {url: %q, spool: {dir: "DIR/spool"}}}
channels: {in: {unroutable: error}}
subscriptions: {work: {channel: in, topics: [a], retry: []}}
`, proxy.URL()))
	contains(t, s.run(0, "", "spool", "list").stderr, "has spooled nothing")
	proxy.Refuse()
	published := s.run(0, "1\n2\n", "publish", "in", "a", "--json")
	contains(t, published.stderr, "the spool holds 2 messages")
	s.ok("publish", "in", "nowhere", "--body", "3", "--id", "stray")
	ids := append(idsIn(t, published.stdout), "stray")
	same(t, idsIn(t, s.ok("spool", "list", "--json")), ids)
	contains(t, s.fails("spool", "flush", "--timeout", "1ms"), "3 messages are still in the spool")

	proxy.Restore(t)
	same(t, idsIn(t, s.ok("spool", "export", "main")), ids) // and sends nothing
	contains(t, s.fails("spool", "flush"), "refused 1 message")
	contains(t, s.ok("spool", "list"), "REFUSAL", "stray")
	same(t, s.ok("spool", "flush", "--refused", "drop"), "spool of main: 0 waiting, 0 refused, 1 dropped\n")

	// Beside the service, which now has the spool.
	work := s.consume(s.service(), "work", nil)
	got := map[string]bool{s.next(work).ID: true, s.next(work).ID: true}
	same(t, got, map[string]bool{ids[0]: true, ids[1]: true})
	contains(t, s.fails("spool", "list"), "stop that process")
	contains(t, s.run(0, "4", "publish", "in", "a").stderr, "another process has the spool")
	same(t, string(s.next(work).Body), "4")
}
