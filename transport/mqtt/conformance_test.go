package mqtt_test

import (
	"testing"
	"time"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/broker/drivertest"
	"github.com/switchyard/switchyard/internal/testserver"
	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/memory"
	"github.com/switchyard/switchyard/transport/mqtt"
)

func TestConformance(t *testing.T) {
	onBoth(t, func(t *testing.T, url string) {
		drivertest.Run(t, func(t *testing.T) drivertest.Subject {
			proxy := testserver.StartProxy(t, url)
			return drivertest.Subject{
				Drivers:   []driver.Driver{mqtt.Driver{}, new(memory.Driver)},
				Transport: broker.TransportConfig{URL: proxy.URL(), Blocks: driver.Blocks{mqtt.TransportBlock{Heartbeat: 4 * time.Second}}},
				Failures:  broker.TransportConfig{URL: "memory:"},
				Cut:       proxy.Cut,
				Silence: func() func() {
					proxy.Silence()
					return func() { proxy.Restore(t) }
				},
			}
		})
	})
}
