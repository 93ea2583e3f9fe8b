package memory_test

import (
	"testing"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/broker/drivertest"
	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/memory"
)

func TestConformance(t *testing.T) {
	drivertest.Run(t, func(*testing.T) drivertest.Subject {
		d := new(memory.Driver)
		return drivertest.Subject{Drivers: []driver.Driver{d}, Transport: broker.TransportConfig{URL: "memory:"}, Cut: d.Disconnect}
	})
}
