// Package watermill makes a Watermill Pub/Sub a transport, so that a broker
// which only Watermill has a driver for gains typed handlers, the retry ladder,
// the parking lot, lanes and tracing. Package broker/watermill is the other
// direction: a Watermill Router on Switchyard's transports.
//
// There are three ways in:
//
//   - [AMQP] serves watermill+amqp:// URLs from configuration alone.
//   - [Wrap] takes a Publisher and a Subscriber that already exist.
//   - [Driver] takes functions that make them, one Subscriber for each
//     subscription, as brokers with consumer groups need.
//
// A channel's address is the Watermill topic, and a subscription's address is
// the consumer group. The envelope's own topic travels in the metadata, so a
// subscription reads the whole channel and skips what its patterns do not match.
//
// Nothing is assumed about a Pub/Sub: whoever wraps it states its
// [Capabilities], and package broker/drivertest checks the claims. None has
// queues for a ladder, so a subscription borrows them with failures:.
//
// [Publish] writes envelopes through a Publisher that is bound to the caller's
// SQL transaction. With a bridge from that table, it is a transactional outbox.
package watermill
