package embedded_test

import (
	"testing"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/broker/drivertest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	drivertest.Run(t, func(t *testing.T) drivertest.Subject {
		url := "embedded:" + t.TempDir()
		// Or else a cut of every connection stops the server, and the goroutines
		// of the next one count as leaks of the broker that starts it.
		dial(t, url)
		return drivertest.Subject{Drivers: options.Drivers, Transport: broker.TransportConfig{URL: url}}
	})
}
