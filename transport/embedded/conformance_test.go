package embedded_test

import (
	"testing"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/broker/drivertest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	drivertest.Run(t, func(t *testing.T) drivertest.Subject {
		return drivertest.Subject{Drivers: options.Drivers, Transport: broker.TransportConfig{URL: "embedded:" + t.TempDir()}}
	})
}
