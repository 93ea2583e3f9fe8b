package mqtt

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/url"

	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/eclipse/paho.mqtt.golang/packets"

	"github.com/switchyard/switchyard/transport/driver"
)

// A client is one MQTT connection.
type client struct {
	*socket
	paho paho.Client
	id   string
}

// open dials the broker. The caller must go on to connect.
func (e endpoint) open(ctx context.Context, id string, options *paho.ClientOptions) (*client, error) {
	username, password := e.transport.Username, e.transport.Password
	if e.driver.Credentials != nil {
		var err error
		if username, password, err = e.driver.Credentials(ctx, e.transport.Name); err != nil {
			return nil, fmt.Errorf("getting credentials: %w", err)
		}
	}
	if max(len(username), len(password)) > math.MaxUint16 {
		return nil, driver.Permanent(errors.New("the username or password is longer than MQTT's 65,535 bytes"))
	}
	s, err := e.dial(ctx)
	if err != nil {
		return nil, err
	}
	const mqtt311 = 4
	options.Servers = []*url.URL{e.url}
	options.SetCustomOpenConnectionFn(func(*url.URL, paho.ClientOptions) (net.Conn, error) { return s, nil }).
		SetProtocolVersion(mqtt311).SetClientID(id).SetUsername(username).SetPassword(password).
		SetAutoReconnect(false).SetStore(noStore{}).SetLogger(slog.New(slog.DiscardHandler)).
		SetKeepAlive(e.settings.Heartbeat).SetPingTimeout(math.MaxInt64) // the socket judges silence
	return &client{socket: s, paho: paho.NewClient(options), id: id}, nil
}

// connect logs in. If it fails, the client needs no closing.
func (c *client) connect(ctx context.Context) error {
	stop := context.AfterFunc(ctx, func() { c.fail(ctx.Err()) })
	token := c.paho.Connect()
	token.Wait()
	if !stop() {
		c.abort()
		return ctx.Err()
	}
	err := token.Error()
	if err == nil {
		c.establish()
		return nil
	}
	c.abort()
	switch {
	case errors.Is(err, packets.ErrorRefusedNotAuthorised), errors.Is(err, packets.ErrorRefusedBadUsernameOrPassword):
		return driver.Permanent(fmt.Errorf("the broker refused the credentials (%w); check the username and password", err))
	case errors.Is(err, packets.ErrorRefusedIDRejected):
		return driver.Permanent(fmt.Errorf("the broker refused the client id %q; choose another with mqtt.client_id", c.id))
	case errors.Is(err, packets.ErrorRefusedBadProtocolVersion):
		return driver.Permanent(errors.New("the broker does not speak MQTT 3.1.1; turn that version on"))
	case errors.Is(err, errClosed):
		return explainTLS(c.err())
	}
	return fmt.Errorf("logging in over MQTT: %w", err)
}

// call makes a request of paho, and returns nil if the connection has ended.
func (c *client) call(request func() paho.Token) paho.Token {
	c.calls.RLock()
	defer c.calls.RUnlock()
	if c.life.Err() != nil {
		return nil
	}
	return request()
}

// await waits for the broker's answer to a call.
func (c *client) await(ctx context.Context, token paho.Token) error {
	if token == nil {
		return c.reason()
	}
	select {
	case <-token.Done():
	case <-c.life.Done():
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-token.Done(): // an answer that came just before the end still counts
		if err := token.Error(); err == nil || c.life.Err() == nil {
			return err
		}
	default:
	}
	return c.reason()
}

// reason says why the connection ended.
func (c *client) reason() error {
	return fmt.Errorf("MQTT client %q: %w", c.id, c.err())
}

// close waits for the broker to hang up, since closing first can reset the
// connection and lose the last acks.
func (c *client) close(ctx context.Context) {
	if ctx.Err() == nil {
		c.disconnect()
		select {
		case <-c.life.Done():
		case <-ctx.Done():
		}
	}
	c.abort()
}

func (c *client) abort() {
	c.fail(errClosed)
	c.wait()
}

// noStore keeps paho from holding packets for a resend, which is the transport's job.
type noStore struct{}

func (noStore) Open()                             {}
func (noStore) Put(string, packets.ControlPacket) {}
func (noStore) Get(string) packets.ControlPacket  { return nil }
func (noStore) All() []string                     { return nil }
func (noStore) Del(string)                        {}
func (noStore) Close()                            {}
func (noStore) Reset()                            {}
