// Package amqp is the driver for RabbitMQ 3.10 and later, for the URL schemes
// amqp and amqps. List it when opening a broker:
//
//	b, err := broker.Open(ctx, cfg, broker.Options{Drivers: []driver.Driver{amqp.Driver{}}})
//
// A channel is a topic exchange and a subscription is a quorum queue bound to
// it. Each delay of a ladder is a queue whose messages expire back into the
// subscription, and the parking lot is a queue that nobody consumes. Messages
// use AMQP's standard properties, so other clients read and write them.
//
// Settings go in blocks named amqp: see [TransportBlock] and
// [SubscriptionBlock]. What only Go can express goes on the [Driver].
// broker.As hands out the *amqp091.Connection that publishes.
//
// The page docs/transports/amqp.md has the wire format and the limits.
package amqp
