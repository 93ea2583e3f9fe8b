// Package mqtt is the driver for MQTT 3.1.1 brokers, at URLs with the schemes
// mqtt, mqtts, ws and wss. List it when opening a broker:
//
//	b, err := broker.Open(ctx, cfg, broker.Options{Drivers: []driver.Driver{mqtt.Driver{}}})
//
// A channel is a topic prefix and each word of a topic is a level, so the topic
// collar-7.vitals on the channel pets is pets/collar-7/vitals. Devices that
// send bare payloads need format: raw on their channel.
//
// A subscription is a persistent session at QoS 1, which collects messages from
// its first Subscribe on and has one instance at a time. MQTT has no queues for
// a retry ladder or a parking lot: the subscription borrows them from the
// transport that its failures key names.
//
// Settings go in blocks named mqtt; see [TransportBlock], [ChannelBlock] and
// [SubscriptionBlock]. broker.As hands out the publishing connection's
// paho.mqtt.golang Client.
package mqtt
