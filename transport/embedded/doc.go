// Package embedded runs a NATS server inside the process, so that a service
// needs no broker to be installed. It behaves as package nats does, and reads
// the same nats: blocks.
//
// The URL names the data folder, and may ask for an MQTT port:
//
//	embedded:./data
//	embedded:/var/lib/orders?sync=always
//	embedded:./data?mqtt=127.0.0.1:1883
//	embedded:./data?mqtt=127.0.0.1:1883&mqtt_fallback=true
//
// The first process to use a folder locks it and runs the server. Later ones
// attach over loopback, with a token that only the folder's user can read, and
// one of them takes over when the owner exits or is killed.
//
// List [Driver] when opening a broker. [Dial] gives a program a NATS connection
// of its own, as for a key-value store, and tells where the MQTT port is.
package embedded
