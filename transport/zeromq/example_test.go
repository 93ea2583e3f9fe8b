package zeromq_test

import (
	"context"
	"fmt"
	"log"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/zeromq"
)

func Example() {
	ctx := context.Background()
	forwarder, err := zeromq.StartForwarder(ctx, zeromq.ForwarderOptions{In: "127.0.0.1:0", Out: "127.0.0.1:0"})
	if err != nil {
		log.Fatal(err)
	}
	defer forwarder.Close(ctx)

	b, err := broker.Open(ctx, broker.Config{
		Transports: map[string]broker.TransportConfig{"queue": {URL: forwarder.URL()}},
		Channels:   map[string]broker.ChannelConfig{"bhs_queue": {Delivery: broker.AtMostOnce, Format: envelope.FormatRealtime}},
	}, broker.Options{Drivers: []driver.Driver{zeromq.Driver{}}})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close(ctx)

	reports, err := b.Watch(ctx, "bhs_queue", "#")
	if err != nil {
		log.Fatal(err)
	}
	if err := b.Publish(ctx, "bhs_queue", envelope.Envelope{ID: "r1", Body: []byte(`{"bus": 7}`)}); err != nil {
		log.Fatal(err)
	}
	report, err := reports.Next(ctx)
	fmt.Println(report.ID, string(report.Body), err)
	// Output: r1 {"bus": 7} <nil>
}
