package main

import (
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/switchyard/switchyard/broker"
)

// The names in switchyard.yaml.
const (
	devicesTransport = "devices"
	petsChannel      = "pets"
	ingestQueue      = "pets.ingest"
	workQueue        = "vitals.work"
	alertsQueue      = "alerts.notify"
)

//go:embed switchyard.yaml
var builtIn []byte

// settings are the flags of every command.
type settings struct {
	Config      string `env:"PAWPULSE_CONFIG" placeholder:"FILE" help:"A file to use in place of the built-in switchyard.yaml."`
	RetryDelays ladder `env:"RETRY_DELAYS" placeholder:"MS,..." help:"The ladder of a bad reading, in milliseconds (default: 5000,30000,120000)."`
	Data        string `env:"PAWPULSE_DATA" placeholder:"DIR" help:"The embedded server's folder (default: pawpulse in your cache folder)."`
	MQTTListen  string `env:"PAWPULSE_MQTT_LISTEN" name:"mqtt-listen" default:"127.0.0.1:1883" help:"Where the embedded server takes MQTT clients. If the port is taken, it picks another."`
	Verbose     bool   `help:"Also log connects and other routine events."`
}

// A ladder is written as 2000,3000,4000.
type ladder []time.Duration

func (l *ladder) UnmarshalText(text []byte) error {
	*l = nil
	for _, field := range strings.FieldsFunc(string(text), func(r rune) bool { return strings.ContainsRune(", \t\r\n", r) }) {
		ms, err := strconv.ParseInt(field, 10, 32)
		if err != nil || ms < 1 {
			return fmt.Errorf("%q is not a whole number of milliseconds above 0; write the delays as in 2000,3000,4000", field)
		}
		*l = append(*l, time.Duration(ms)*time.Millisecond)
	}
	return nil
}

// config reads the file, in which BROKER_URL and the like take effect.
func (s settings) config() (c broker.Config, err error) {
	if s.Config == "" {
		c, err = broker.ParseConfig("switchyard.yaml", builtIn)
	} else {
		c, err = broker.LoadConfig(s.Config)
	}
	if err != nil {
		return c, err
	}
	if work, ok := c.Subscriptions[workQueue]; ok && s.RetryDelays != nil {
		work.Retry = s.RetryDelays
		c.Subscriptions[workQueue] = work
	}
	return c.WithDefaults(), nil
}

// withoutCollars leaves out the way from the collars to ingest, so that a
// command that has no part in it runs whether or not the MQTT broker does.
func withoutCollars(c broker.Config) broker.Config {
	c = c.WithDefaults() // a copy
	c.Bridges = nil
	delete(c.Subscriptions, ingestQueue)
	delete(c.Channels, petsChannel)
	if !slices.ContainsFunc(slices.Collect(maps.Values(c.Channels)), func(ch broker.ChannelConfig) bool { return ch.Transport == devicesTransport }) {
		delete(c.Transports, devicesTransport)
	}
	return c
}
