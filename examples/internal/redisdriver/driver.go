// Package redisdriver is a whole driver in two short files, on Redis Pub/Sub.
// docs/drivers.md walks through it. It is an example, and no part of the API.
package redisdriver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/switchyard/switchyard/transport/driver"
)

// Driver serves redis:// URLs.
type Driver struct{}

// Name is the key of the driver's blocks.
func (Driver) Name() string { return "redis" }

// Schemes returns redis.
func (Driver) Schemes() []string { return []string{"redis"} }

// TransportBlock is the redis block of a transport.
type TransportBlock struct {
	// Heartbeat is how often the server is pinged. Default: 5s.
	Heartbeat time.Duration `yaml:"heartbeat"`
}

// Driver returns "redis".
func (TransportBlock) Driver() string { return "redis" }

type noSettings struct{}

func (noSettings) Driver() string { return "redis" }

// Check claims nothing: Redis Pub/Sub has no headers and keeps no message.
func (Driver) Check(t *driver.Transport, topology driver.Topology) (driver.Capabilities, error) {
	block, err := driver.Decode[TransportBlock](t.Blocks)
	errs := []error{err}
	if block.Heartbeat < 0 {
		errs = append(errs, errors.New("redis heartbeat is negative; use a duration such as 5s"))
	}
	if t.TLS != nil {
		errs = append(errs, errors.New("this driver does not encrypt; remove the tls block"))
	}
	for _, c := range topology.Channels {
		_, err := driver.Decode[noSettings](c.Blocks)
		errs = append(errs, err)
		if strings.ContainsAny(c.Address, `/*?[\`) {
			errs = append(errs, fmt.Errorf(`channel %q: its address holds one of / * ? [ \; set another`, c.Name))
		}
	}
	for _, s := range topology.Subscriptions {
		_, err := driver.Decode[noSettings](s.Blocks)
		errs = append(errs, err)
	}
	return driver.Capabilities{}, errors.Join(errs...)
}

// Connect makes one attempt.
func (Driver) Connect(ctx context.Context, t *driver.Transport, u *url.URL, events driver.Events) (driver.Conn, error) {
	client := redis.NewClient(&redis.Options{
		Addr: u.Host, Username: t.Username, Password: t.Password,
		MaxRetries: -1, DialerRetries: 1, // recovery is the transport's job
	})
	c := &conn{client: client, events: events, closed: make(chan struct{})}
	if err := c.ping(ctx); redis.IsAuthError(err) {
		return nil, errors.Join(driver.Permanent(fmt.Errorf("%w; check the credentials", err)), c.Close(ctx))
	} else if err != nil {
		return nil, errors.Join(err, c.Close(ctx))
	}
	block, _ := driver.Decode[TransportBlock](t.Blocks) // Check has reported any error
	c.goroutines.Go(func() { c.keepPinging(cmp.Or(block.Heartbeat, 5*time.Second)) })
	return c, nil
}
