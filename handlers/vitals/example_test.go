package vitals_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/dispatch"
	"github.com/switchyard/switchyard/handlers"
	"github.com/switchyard/switchyard/handlers/vitals"
	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/memory"
)

func ExampleRegister() {
	ctx := context.Background()
	d, alerts := dispatch.New(), make(chan vitals.Alert, 1)
	if err := vitals.Register(d, handlers.NewMemoryStore(), vitals.Options{FeverC: 39.2}); err != nil {
		log.Fatal(err)
	}
	dispatch.Handle(d, vitals.Alerts, func(_ context.Context, m *dispatch.Message[vitals.Alert]) error {
		alerts <- m.Body
		return nil
	})

	b, err := broker.Open(ctx, broker.Config{
		Transports:    map[string]broker.TransportConfig{"main": {URL: "memory:"}},
		Channels:      map[string]broker.ChannelConfig{"vitals": {}, "alerts": {}},
		Subscriptions: map[string]broker.SubscriptionConfig{"work": {Channel: "vitals"}, "notify": {Channel: "alerts"}},
	}, broker.Options{Drivers: []driver.Driver{new(memory.Driver)}})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close(ctx)
	for _, name := range []string{"work", "notify"} {
		if _, err := b.Subscribe(ctx, name, d); err != nil {
			log.Fatal(err)
		}
	}

	reading := vitals.Reading{ID: "r-1", DeviceID: "rex", TempC: 39.4, Activity: 12, TS: time.Now().UnixMilli()}
	if err := b.Publish(ctx, "vitals", vitals.Readings.New(reading)); err != nil {
		log.Fatal(err)
	}
	alert := <-alerts
	fmt.Println(alert.ID, alert.Detail)
	// Output: rex:fever:raised:r-1 39.4 °C
}
