package chaos_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/switchyard/switchyard/internal/testserver"
)

// A stage is the servers of one run, and the ways in which they can fail.
type stage struct {
	name      string
	servers   []*testserver.Server
	proxies   []*testserver.Proxy // actors reach the servers through these
	lender    string              // the URL of the transport that keeps failures, if another
	instances int
	faults    []fault

	rabbits []*testserver.RabbitMQ
	vhost   *testserver.VHost
}

// common are the faults of every stage.
var common = []fault{killWorker, stopWorker, killPublisher, cut, silence, loseConfirms, restartRedis}

func (s *stage) expose(t *testing.T, server *testserver.Server, url string) {
	s.servers, s.proxies = append(s.servers, server), append(s.proxies, testserver.StartProxy(t, url))
}

func rabbitStage(t *testing.T, nodes int) *stage {
	s := &stage{name: fmt.Sprintf("RabbitMQ x%d", nodes), instances: 2, faults: append([]fault{memoryAlarm}, common...)}
	if nodes == 1 {
		s.rabbits = append(s.rabbits, testserver.StartRabbitMQ(t, testserver.RabbitMQOptions{}))
		s.faults = append(s.faults, killBroker)
	} else {
		s.rabbits = testserver.StartRabbitMQCluster(t, nodes, testserver.RabbitMQOptions{})
		s.faults = append(s.faults, killLeader, rollingRestart)
	}
	s.vhost = s.rabbits[0].NewVHost(t)
	for i, url := range s.vhost.URLs() {
		s.expose(t, s.rabbits[i].Server, url)
	}
	return s
}

func natsStage(t *testing.T) *stage {
	s := &stage{name: "NATS", instances: 2, faults: append([]fault{killBroker}, common...)}
	server := testserver.StartNATS(t, testserver.NATSOptions{})
	s.expose(t, server.Server, server.URL())
	return s
}

// Mosquitto does not promise to survive a kill, and a subscription there has one instance.
func mosquittoStage(t *testing.T) *stage {
	s := &stage{name: "Mosquitto", instances: 1, faults: append([]fault{stopBroker}, common...)}
	server := testserver.StartMosquitto(t, testserver.MosquittoOptions{})
	s.expose(t, server.Server, server.URL())
	s.lender = testserver.StartNATS(t, testserver.NATSOptions{}).URL()
	return s
}

// heartbeat is short so that silences can be.
const heartbeat = 2 * time.Second

// config is the configuration of every actor. main and work are extra settings.
func (s *stage) config(main, work string) string {
	var urls []string
	for _, p := range s.proxies {
		urls = append(urls, fmt.Sprintf("%q", p.URL()))
	}
	lender, failures := "", "main"
	if s.lender != "" {
		lender, failures = fmt.Sprintf("lender: {url: %q}", s.lender), "lender"
	}
	return fmt.Sprintf(`
transports:
  main: {urls: [%s], amqp: {heartbeat: %[2]s}, nats: {heartbeat: %[2]s}, mqtt: {heartbeat: %[2]s}, %s}
  %s
channels:
  numbers: {transport: main}
  receipts: {transport: main}
subscriptions:
  work: {channel: numbers, retry: [20ms, 50ms], failures: %[5]s, %s}
  receipts: {channel: receipts, failures: %[5]s}
`, strings.Join(urls, ", "), heartbeat, main, lender, failures, work)
}
