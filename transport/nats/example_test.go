package nats_test

import (
	"fmt"
	"time"

	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/nats"
)

// A block in Go says what a nats: block says in a file. Open checks it before connecting.
func ExampleTransportBlock() {
	blocks := driver.Blocks{nats.TransportBlock{Replicas: 7, Heartbeat: 5 * time.Second}}

	_, err := nats.Driver{}.Check(&driver.Transport{Blocks: blocks}, driver.Topology{})
	fmt.Println(err)
	// Output: nats: replicas is 7; it must be from 1 to 5
}
