package console

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/switchyard/switchyard/transport"
)

// flow is all that the live picture shows. It takes from the configuration
// field by field, since that holds the passwords.
type flow struct {
	Title         string             `json:"title"`
	ReadOnly      bool               `json:"read_only"`
	Now           time.Time          `json:"now"`
	Up            bool               `json:"up"`
	Transports    []flowTransport    `json:"transports"`
	Channels      []flowChannel      `json:"channels"`
	Subscriptions []flowSubscription `json:"subscriptions"`
	History       []sample           `json:"history"`
}

type flowTransport struct {
	transport.TransportHealth
	Spool bool `json:"spool"`
}

type flowChannel struct {
	transport.ChannelHealth
	// From names the channels whose messages flow in by a binding.
	From []string `json:"from,omitempty"`
}

type flowSubscription struct {
	transport.SubscriptionHealth
	Topics   []string        `json:"topics,omitempty"`
	Retry    []time.Duration `json:"retry_ns,omitempty"`
	Ordered  bool            `json:"ordered"`
	MaxDepth int             `json:"max_depth,omitempty"`
	// Parking and Failures are empty where failures are not kept.
	Parking  string `json:"parking,omitempty"`
	Failures string `json:"failures,omitempty"`
	// BridgesTo names the channels to which bridges forward it.
	BridgesTo []string `json:"bridges_to,omitempty"`
	// Counted is false where the transport has no queues. Depths.Waiting is
	// then only what has come back from a rung or a replay.
	Counted bool       `json:"counted"`
	Depths  depths     `json:"depths"`
	Job     *jobStatus `json:"job,omitempty"`
}

func (c *Console) flow(w http.ResponseWriter, r *http.Request) error {
	after, err := strconv.ParseInt(cmp.Or(r.FormValue("after"), "0"), 10, 64)
	if err != nil {
		return badRequest("after must be the at_ms of a sample.")
	}
	if err := c.sampler.visit(r.Context()); err != nil {
		return err
	}
	health, config := c.broker.Health(), c.broker.Config()
	f := flow{
		Title: c.options.Title, ReadOnly: c.options.ReadOnly, Now: time.Now(), Up: health.Up, History: c.sampler.after(after),
		Transports: []flowTransport{}, Channels: []flowChannel{}, Subscriptions: []flowSubscription{},
	}
	for _, t := range health.Transports {
		t.Problem = redact(t.Problem)
		f.Transports = append(f.Transports, flowTransport{t, config.Transports[t.Name].Spool != nil})
	}
	for _, h := range health.Channels {
		h.Problem = redact(h.Problem)
		channel := flowChannel{ChannelHealth: h}
		for _, binding := range config.Channels[h.Name].From {
			channel.From = append(channel.From, binding.Channel)
		}
		f.Channels = append(f.Channels, channel)
	}
	bridged := map[string][]string{}
	for _, bridge := range config.Bridges {
		bridged[bridge.Subscription] = append(bridged[bridge.Subscription], bridge.To)
	}
	for _, h := range health.Subscriptions {
		h.Problem = redact(h.Problem)
		s := config.Subscriptions[h.Name]
		sub := flowSubscription{
			SubscriptionHealth: h, Topics: s.Topics, Ordered: s.Ordered, MaxDepth: s.MaxDepth, Counted: counts(c.broker, config.Channels[s.Channel].Transport),
			BridgesTo: slices.Compact(slices.Sorted(slices.Values(bridged[h.Name]))), Depths: c.sampler.depthsOf(h.Name), Job: c.lots.latest(h.Name),
		}
		if s.Failures != "" {
			sub.Retry, sub.Parking, sub.Failures = s.Retry, s.Parking, s.Failures
		}
		f.Subscriptions = append(f.Subscriptions, sub)
	}
	return answer(w, http.StatusOK, f)
}
