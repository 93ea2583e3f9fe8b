package transport

import (
	"cmp"
	"time"
)

// Health is the state of a broker at one moment, with counts since Open.
// Getting it asks no server. The lists are in the order of their names.
type Health struct {
	// Up means that no transport, channel or subscription has a problem.
	Up            bool                 `json:"up"`
	Transports    []TransportHealth    `json:"transports"`
	Channels      []ChannelHealth      `json:"channels"`
	Subscriptions []SubscriptionHealth `json:"subscriptions"`
}

// State is the state of a transport or a subscription. Later releases may add states.
type State string

// The states.
const (
	// StateUp is connected, or consuming.
	StateUp State = "up"
	// StateDown is disconnected, or not able to go on. Recovery is under way.
	StateDown State = "down"
	// StateBlocked is connected to a broker that does not read publishes.
	StateBlocked State = "blocked"
	// StateStopped is a subscription that this process does not consume, which is no problem.
	StateStopped State = "stopped"
)

// TransportHealth is the state of one connection.
type TransportHealth struct {
	Name   string `json:"name"`
	Driver string `json:"driver"`
	// Address is the URL in use, without credentials or query.
	Address     string        `json:"address,omitempty"`
	State       State         `json:"state"`
	Since       time.Time     `json:"since"`
	Problem     string        `json:"problem,omitempty"`
	Reconnects  int           `json:"reconnects"`
	BlockedTime time.Duration `json:"blocked_ns"`
}

// ChannelHealth is the state of publishing on one channel.
type ChannelHealth struct {
	Name      string `json:"name"`
	Transport string `json:"transport"`
	Problem   string `json:"problem,omitempty"`
	// InFlight counts the unconfirmed messages, which Window limits.
	InFlight int `json:"in_flight"`
	Window   int `json:"window"`
	// Confirmed, Failed and Unroutable count outcomes. The last are those dropped.
	Confirmed  uint64 `json:"confirmed"`
	Failed     uint64 `json:"failed"`
	Unroutable uint64 `json:"unroutable"`
	// Spooled and SpoolRefused count the messages in the spool now, and SpoolBytes is their size.
	Spooled      int   `json:"spooled"`
	SpoolRefused int   `json:"spool_refused"`
	SpoolBytes   int64 `json:"spool_bytes"`
}

// SubscriptionHealth is the state of one subscription in this process.
type SubscriptionHealth struct {
	Name    string `json:"name"`
	Channel string `json:"channel"`
	State   State  `json:"state"`
	Problem string `json:"problem,omitempty"`
	// InFlight counts the messages received and not yet settled.
	InFlight int `json:"in_flight"`
	// These count the events of each [EventKind].
	Handled uint64 `json:"handled"`
	Retried uint64 `json:"retried"`
	Parked  uint64 `json:"parked"`
	Dropped uint64 `json:"dropped"`
	Expired uint64 `json:"expired"`
}

// Health returns the present state.
func (y *Yard) Health() Health {
	h := Health{Up: true}
	for _, p := range y.plan.Transports {
		t := y.links[p.Name].health()
		h.Transports, h.Up = append(h.Transports, t), h.Up && t.Problem == ""
	}
	for _, p := range y.plan.Channels {
		c := y.channels[p.Name].health()
		h.Channels, h.Up = append(h.Channels, c), h.Up && c.Problem == ""
	}
	for _, sub := range y.allSubscriptions() {
		s := sub.health()
		h.Subscriptions, h.Up = append(h.Subscriptions, s), h.Up && s.Problem == ""
	}
	return h
}

func (l *link) health() TransportHealth {
	s := l.state.Load()
	h := TransportHealth{Name: l.Name, Driver: l.Driver.Name(), State: StateUp, Since: s.since, Reconnects: max(s.connects-1, 0), BlockedTime: s.blockedTime}
	if s.conn == nil {
		h.State, h.Problem = StateDown, s.err.Error()
		return h
	}
	if h.Address = s.conn.address; s.blocked != "" {
		h.State, h.Problem = StateBlocked, s.blocked
		h.BlockedTime += time.Since(s.since)
	}
	return h
}

func (c *channel) health() ChannelHealth {
	o := c.outbox
	o.mu.Lock()
	h := ChannelHealth{
		Name: c.Name, Transport: c.link.Name, InFlight: o.window.InFlight(), Window: o.size,
		Confirmed: o.confirmed, Failed: o.failed, Unroutable: o.unroutable,
	}
	waiting := o.pending > 0
	o.mu.Unlock()
	// Only the next publish can show that a failure is over, and a service
	// that is taken out of rotation would never make one.
	var err error
	if waiting {
		err = o.trouble.get()
	}
	if c.link.spool != nil {
		size := c.link.spool.Sizes()[c.Name]
		h.Spooled, h.SpoolRefused, h.SpoolBytes = size.Waiting, size.Refused, size.Bytes
	}
	if o.spooler != nil {
		err = cmp.Or(o.spooler.trouble.get(), err)
	}
	if err != nil {
		h.Problem = err.Error()
	}
	return h
}

func (s *subscription) health() SubscriptionHealth {
	h := SubscriptionHealth{
		Name: s.name, Channel: s.channel.Name, State: StateStopped,
		Handled: s.handled.Load(), Retried: s.retried.Load(), Parked: s.parked.Load(), Dropped: s.dropped.Load(), Expired: s.expired.Load(),
	}
	c := s.consumer.Load()
	if c == nil {
		return h
	}
	err := cmp.Or(c.trouble.get(), c.overdue.get())
	for _, f := range c.feeds {
		if session := f.session.Load(); session != nil {
			h.InFlight += int(session.held.Load())
		}
		err = cmp.Or(err, f.problem())
	}
	if c.stopped.Load() {
		return h
	}
	if h.State = StateUp; err != nil {
		h.State, h.Problem = StateDown, err.Error()
	}
	return h
}
