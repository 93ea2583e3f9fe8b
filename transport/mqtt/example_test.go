package mqtt_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/dispatch"
	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/embedded"
	"github.com/switchyard/switchyard/transport/mqtt"
)

// A device keeps a retained status, and a subscriber that comes later reads it.
// The embedded server stands in for Mosquitto, and keeps the failures.
func Example_lastWill() {
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)
	server, err := embedded.Dial(ctx, "embedded:"+dir+"?mqtt=127.0.0.1:0", embedded.Options{})
	check(err)
	defer server.Close()

	will := &mqtt.Will{Topic: "pets/collar-7/status", Payload: "offline", Online: "online", Retain: true}
	b, err := broker.Open(ctx, broker.Config{
		Transports: map[string]broker.TransportConfig{
			"devices": {URL: "mqtt://" + server.MQTTAddr(), Blocks: driver.Blocks{mqtt.TransportBlock{Will: will}}},
			"main":    {URL: "embedded:" + dir},
		},
		Channels: map[string]broker.ChannelConfig{"pets": {Transport: "devices", Format: envelope.FormatRaw}},
		Subscriptions: map[string]broker.SubscriptionConfig{
			"pets.status": {Channel: "pets", Topics: []string{"*.status"}, Failures: "main"},
		},
	}, broker.Options{Drivers: []driver.Driver{mqtt.Driver{}, embedded.Driver{}}})
	check(err)
	defer b.Close(ctx)

	statuses, d := make(chan string, 2), dispatch.New()
	dispatch.HandleOther(d, func(_ context.Context, m *dispatch.Message[[]byte]) error {
		statuses <- fmt.Sprintf("%s is %s (retained: %t)", envelope.Words(m.Topic)[0], m.Body, m.Retained)
		return nil
	})
	_, err = b.Subscribe(ctx, "pets.status", d)
	check(err)
	fmt.Println(<-statuses)
	// Output: collar-7 is online (retained: true)
}
