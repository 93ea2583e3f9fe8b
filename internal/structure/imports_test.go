package structure

import (
	"slices"
	"strings"
	"testing"
)

var (
	forDrivers = []string{"transport/driver", "envelope"}
	forBroker  = slices.Concat(forDrivers, []string{"transport", "dispatch"})
	onBroker   = slices.Concat(forBroker, []string{"broker"})
	forKinds   = []string{"handlers", "dispatch", "envelope"}
	drivers    = []string{"transport/amqp", "transport/mqtt", "transport/nats", "transport/embedded", "transport/zeromq", "transport/watermill", "transport/memory"}
)

// layers gives the public packages that each public package may reach, directly
// or through internal ones.
var layers = map[string][]string{
	"envelope":            nil,
	"envelope/protobuf":   {"envelope"},
	"transport/driver":    {"envelope"},
	"transport":           forDrivers,
	"transport/amqp":      forDrivers,
	"transport/mqtt":      forDrivers,
	"transport/nats":      forDrivers,
	"transport/zeromq":    forDrivers,
	"transport/watermill": forDrivers,
	"transport/memory":    forDrivers,
	"transport/embedded":  slices.Concat(forDrivers, []string{"transport/nats"}),
	"transport/all":       slices.Concat(forDrivers, drivers),
	"dispatch":            {"envelope"},
	"handlers":            forKinds,
	"handlers/redisstore": forKinds,
	"handlers/natsstore":  forKinds,
	"handlers/storetest":  forKinds,
	"handlers/vitals":     forKinds,
	"broker":              forBroker,
	"broker/drivertest":   onBroker,
	"broker/console":      onBroker,
	"broker/ingress":      onBroker,
	"broker/watermill":    onBroker,
	"broker/brokertest":   slices.Concat(onBroker, []string{"transport/memory"}),
}

func TestImportsPointDown(t *testing.T) {
	for _, p := range list(t, "./...") {
		allowed, placed := layers[p.path()]
		if !p.public() || strings.HasPrefix(p.path(), "examples/") {
			continue
		}
		if !placed {
			t.Errorf("%s has no place among the layers", p.path())
		}
		if p.Doc == "" {
			t.Errorf("%s has no package comment", p.path())
		}
		for _, dep := range p.Deps {
			path, ours := strings.CutPrefix(dep, module+"/")
			if _, public := layers[path]; ours && public && !slices.Contains(allowed, path) {
				t.Errorf("%s reaches %s", p.path(), path)
			}
		}
	}
}

func TestAProgramLinksOnlyTheClientsThatItAsksFor(t *testing.T) {
	// Each client, and the only packages that may bring it in.
	clients := map[string][]string{
		"github.com/rabbitmq/":           {"transport/amqp", "transport/watermill", "transport/all"},
		"github.com/eclipse/paho":        {"transport/mqtt", "transport/all"},
		"github.com/nats-io/nats.go":     {"transport/nats", "transport/embedded", "handlers/natsstore", "transport/all"},
		"github.com/nats-io/nats-server": {"transport/embedded", "transport/all"},
		"github.com/ThreeDotsLabs/":      {"transport/watermill", "broker/watermill", "transport/all"},
		"github.com/redis/":              {"handlers/redisstore"},
		"google.golang.org/protobuf":     {"envelope/protobuf"},
	}
	for _, p := range list(t, "./...") {
		if _, placed := layers[p.path()]; !placed {
			continue
		}
		for client, users := range clients {
			linked := slices.ContainsFunc(p.Deps, func(dep string) bool { return strings.HasPrefix(dep, client) })
			if linked && !slices.Contains(users, p.path()) || !linked && p.path() == users[0] {
				t.Errorf("%s links %s: %v", p.path(), client, linked)
			}
		}
	}
}
