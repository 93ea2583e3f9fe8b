package embedded_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/dispatch"
	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/embedded"
)

var greetings = envelope.Type[string]{Name: "greeting"}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func config(url string) broker.Config {
	return broker.Config{
		Transports:    map[string]broker.TransportConfig{"main": {URL: url}},
		Channels:      map[string]broker.ChannelConfig{"hello": {}},
		Subscriptions: map[string]broker.SubscriptionConfig{"hello.work": {Channel: "hello"}},
	}
}

// What one run of a program publishes waits in the folder for the next.
func Example() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "data"))
	defer os.RemoveAll(dir)
	options := broker.Options{Drivers: []driver.Driver{embedded.Driver{}}}

	b := must(broker.Open(ctx, config("embedded:"+dir), options))
	fmt.Println(b.Publish(ctx, "hello", greetings.New("good morning")), b.Close(ctx))

	b = must(broker.Open(ctx, config("embedded:"+dir), options))
	defer b.Close(ctx)
	heard := make(chan string, 1)
	d := dispatch.New()
	dispatch.Handle(d, greetings, func(_ context.Context, m *dispatch.Message[string]) error {
		heard <- m.Body
		return nil
	})
	must(b.Subscribe(ctx, "hello.work", d))
	fmt.Println(<-heard)
	// Output:
	// <nil> <nil>
	// good morning
}

func ExampleDial() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "data"))
	defer os.RemoveAll(dir)

	client := must(embedded.Dial(ctx, "embedded:"+dir, embedded.Options{}))
	defer client.Close()
	js := must(jetstream.New(client.Conn()))
	kv := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "settings"}))
	must(kv.PutString(ctx, "colour", "green"))
	fmt.Printf("%s\n", must(kv.Get(ctx, "colour")).Value())
	// Output: green
}
