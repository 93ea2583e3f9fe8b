// Package zeromq carries messages over ZeroMQ's PUB and SUB sockets. It speaks
// ZMTP 2.0, 3.0 and 3.1 itself, so it needs no libzmq and no cgo.
//
// ZeroMQ keeps nothing: a subscriber gets what is published while it is
// connected. Channels and subscriptions must say that they accept this.
//
//	transports:
//	  queue:
//	    url: zmq://queue.example.com:5566?sub=5567
//	channels:
//	  reports: {transport: queue, address: bhs_queue, delivery: at-most-once}
//	subscriptions:
//	  inference: {channel: reports, delivery: at-most-once}
//
// The URL's port is where to publish and sub is where to subscribe. Either may
// be left out. They are usually the two ports of a [Forwarder], which joins
// any number of publishers to any number of subscribers. With bind=true the
// process listens on them itself.
//
// A message is two frames. The first is the channel's address, followed by a
// slash and the topic if there is one. The second is the payload.
//
// For a hot spare, run two forwarders, list both under urls and set
// [TransportBlock.ListenAll] in the subscribers; or point a DNS name at the one
// in use, and clients follow it.
package zeromq
