package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/internal/yamlconf"
	"github.com/switchyard/switchyard/transport"
	"github.com/switchyard/switchyard/transport/all"
)

// A scope is what a command needs of the file. Only the transports behind it
// are connected, so that one broker's outage does not lock an operator out of
// another. A scope that names nothing is the whole file.
type scope struct {
	transports, channels, subscriptions []string
	// passive declares nothing and sends nothing from a spool.
	passive bool
	spool   spoolUse
}

// spoolUse is what a command does about spools, which a running service has locked.
type spoolUse int

const (
	spoolUnused spoolUse = iota
	spoolIfFree
	spoolNeeded
)

// load reads the configuration, with its defaults written out.
func (a *app) load() (broker.Config, error) {
	config, err := broker.LoadConfig(a.configFile)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w; name the service's file with --config", err)
	}
	return config.WithDefaults(), err
}

// withBroker runs f on the part of config that s names, and closes it.
func (a *app) withBroker(ctx context.Context, config broker.Config, s scope, f func(*broker.Broker) error) error {
	b, err := a.open(ctx, config, s)
	if err != nil {
		return err
	}
	err = f(b)
	return errors.Join(err, b.Close(context.WithoutCancel(ctx)))
}

func (a *app) open(ctx context.Context, config broker.Config, s scope) (*broker.Broker, error) {
	narrowed, err := s.narrow(config)
	if err != nil {
		return nil, err
	}
	b, err := broker.Open(ctx, narrowed, broker.Options{Drivers: all.Drivers(), Logger: a.log, Passive: s.passive})
	if errors.Is(err, transport.ErrSpoolLocked) && s.spool == spoolIfFree {
		notef("another process has the spool, so messages go to the broker or fail")
		s.spool = spoolUnused
		return a.open(ctx, config, s)
	}
	return b, err
}

// narrow returns config with only the transports that s needs, and all that is on them.
func (s scope) narrow(config broker.Config) (broker.Config, error) {
	needed, err := s.needed(config)
	if err != nil {
		return config, err
	}
	whole := config
	config = config.WithDefaults() // a copy
	for name, t := range config.Transports {
		if s.spool == spoolUnused || len(needed) > 0 && !needed[name] {
			t.Spool = nil
		}
		config.Transports[name] = t
	}
	if len(needed) == 0 {
		return config, nil
	}
	usesMQTT := slices.ContainsFunc(names(needed), func(name string) bool { return firstURL(whole.Transports[name]).Scheme == "mqtt" })
	maps.DeleteFunc(config.Transports, func(name string, t broker.TransportConfig) bool {
		u := firstURL(t)
		mayServeIt := usesMQTT && u.Scheme == "embedded" && u.Query().Has("mqtt")
		return !needed[name] && !mayServeIt
	})
	maps.DeleteFunc(config.Channels, func(_ string, c broker.ChannelConfig) bool { return !needed[c.Transport] })
	for name, sub := range config.Subscriptions {
		if !needed[whole.Channels[sub.Channel].Transport] {
			delete(config.Subscriptions, name)
		} else if sub.Failures != "" && !needed[sub.Failures] {
			// It is not consumed here, and its own queue is declared just the same.
			sub.Delivery, sub.Failures, sub.Retry, sub.Parking = broker.AtMostOnce, "", nil, ""
			config.Subscriptions[name] = sub
		}
	}
	maps.DeleteFunc(config.Bridges, func(_ string, b broker.BridgeConfig) bool {
		return !slices.Contains(s.subscriptions, b.Subscription) || !slices.Contains(s.channels, b.To)
	})
	return config, nil
}

func (s scope) needed(config broker.Config) (map[string]bool, error) {
	needed := map[string]bool{}
	for _, name := range s.transports {
		if _, err := lookUp(config.Transports, "transport", name); err != nil {
			return nil, err
		}
		needed[name] = true
	}
	for _, name := range s.channels {
		channel, err := lookUp(config.Channels, "channel", name)
		if err != nil {
			return nil, err
		}
		needed[channel.Transport] = true
	}
	for _, name := range s.subscriptions {
		sub, err := lookUp(config.Subscriptions, "subscription", name)
		if err != nil {
			return nil, err
		}
		if needed[config.Channels[sub.Channel].Transport] = true; sub.Failures != "" {
			needed[sub.Failures] = true
		}
	}
	return needed, nil
}

func lookUp[V any](among map[string]V, kind, name string) (V, error) {
	v, found := among[name]
	if !found {
		return v, fmt.Errorf("the configuration has no %s %q; %s", kind, name, yamlconf.Suggest(name, names(among)))
	}
	return v, nil
}

func names[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// firstURL returns a loaded transport's first URL, which holds its credentials.
func firstURL(t broker.TransportConfig) *url.URL {
	u, err := url.Parse(strings.TrimSpace(t.URLs[0]))
	if err != nil {
		return &url.URL{}
	}
	return u
}
