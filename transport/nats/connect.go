package nats

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"github.com/switchyard/switchyard/transport/driver"
)

// Connect implements [driver.Driver].
func (d Driver) Connect(ctx context.Context, t *driver.Transport, u *url.URL, events driver.Events) (driver.Conn, error) {
	address := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "4222"))
	c, err := d.connect(ctx, t, u.Scheme, address, events)
	if err != nil {
		return nil, fmt.Errorf("connecting to NATS at %s: %w", address, err)
	}
	return c, nil
}

func (d Driver) connect(ctx context.Context, t *driver.Transport, scheme, address string, events driver.Events) (*conn, error) {
	settings, err := transportSettings(t)
	if err != nil {
		return nil, driver.Permanent(err)
	}
	options, err := d.login(ctx, t, settings)
	if err != nil {
		return nil, err
	}
	raw, err := (&net.Dialer{Timeout: settings.Heartbeat}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c := &conn{
		settings: settings,
		log:      cmp.Or(t.Logger, slog.New(slog.DiscardHandler)),
		socket:   &socket{Conn: raw, patience: settings.Heartbeat},
		wary:     map[*func(error)]struct{}{},
	}
	c.life, c.end = context.WithCancelCause(context.Background())
	options = append(options,
		natsgo.NoReconnect(), natsgo.RetryOnFailedConnect(false),
		natsgo.SetCustomDialer(c.socket), natsgo.SkipHostLookup(), natsgo.IgnoreDiscoveredServers(),
		natsgo.Timeout(settings.Heartbeat),
		// Pings only give the socket something to hear. It does the judging.
		natsgo.PingInterval(settings.Heartbeat/4), natsgo.MaxPingsOutstanding(1<<30),
		natsgo.ErrorHandler(c.asyncError),
		natsgo.ClosedHandler(func(nc *natsgo.Conn) {
			err := fmt.Errorf("the connection to NATS at %s ended: %w", address, cmp.Or(nc.LastError(), net.ErrClosed))
			if c.life.Err() == nil {
				events.Lost(err)
			}
			c.end(err)
		}))

	stop := context.AfterFunc(ctx, func() { _ = raw.Close() })
	c.nc, err = natsgo.Connect(scheme+"://"+address, options...)
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		c.end(err)
		_ = raw.Close()
		if c.nc != nil {
			c.nc.Close()
		}
		return nil, connectError(err)
	}
	c.socket.watching.Store(true)
	_ = raw.SetReadDeadline(time.Now().Add(settings.Heartbeat)) // for the read that is under way
	c.maxPayload = min(settings.MaxPayload, int(c.nc.MaxPayload()))
	return c, nil
}

func (d Driver) login(ctx context.Context, t *driver.Transport, settings TransportBlock) ([]natsgo.Option, error) {
	options := append([]natsgo.Option{natsgo.Name("switchyard " + t.Name)}, d.Options...)
	username, password := t.Username, t.Password
	if d.Credentials != nil {
		var err error
		if username, password, err = d.Credentials(ctx, t.Name); err != nil {
			return nil, fmt.Errorf("getting credentials: %w", err)
		}
	}
	if username != "" && password != "" {
		options = append(options, natsgo.UserInfo(username, password))
	} else if token := username + password; token != "" {
		options = append(options, natsgo.Token(token))
	}
	if settings.CredentialsFile != "" {
		options = append(options, natsgo.UserCredentials(settings.CredentialsFile))
	}
	if config := cmp.Or(t.TLS, d.TLS); config != nil {
		options = append(options, natsgo.Secure(config))
	}
	return options, nil
}

func connectError(err error) error {
	var untrusted *tls.CertificateVerificationError
	switch {
	case errors.Is(err, natsgo.ErrAuthorization), errors.Is(err, natsgo.ErrAuthExpired), errors.Is(err, natsgo.ErrAuthRevoked):
		return driver.Permanent(fmt.Errorf("%w; check the username and password, or the credentials", err))
	case errors.As(err, &untrusted), errors.Is(err, natsgo.ErrSecureConnWanted),
		strings.Contains(err.Error(), "remote error: tls:"): // crypto/tls has no type for a peer's alert
		return driver.Permanent(fmt.Errorf("%w; check the transport's tls block against the server's", err))
	case errors.Is(err, fs.ErrNotExist):
		return driver.Permanent(err)
	}
	return err
}

// A socket closes itself when the server has been silent too long. The client's
// own pings cannot do that: they wait for a lock that a blocked write holds.
type socket struct {
	net.Conn
	patience time.Duration
	watching atomic.Bool // the handshake has a deadline of its own
}

// Dial hands the client the socket, which was dialed under the caller's context.
func (s *socket) Dial(_, _ string) (net.Conn, error) { return s, nil }

func (s *socket) Read(p []byte) (int, error) {
	if s.watching.Load() {
		_ = s.SetReadDeadline(time.Now().Add(s.patience)) // fails only if Read does
	}
	n, err := s.Conn.Read(p)
	if err != nil {
		_ = s.Close()
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("no heartbeat for %v", s.patience)
	}
	return n, err
}

// Write leaves a failure during the handshake to the read that follows. A
// server that refuses the client's certificate says why and hangs up, and a
// write that failed first would hide the reason.
func (s *socket) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p)
	if err != nil && !s.watching.Load() {
		return len(p), nil //nolint:nilerr // the read fails too
	}
	return n, err
}
