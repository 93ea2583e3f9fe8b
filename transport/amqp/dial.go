package amqp

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/internal/amqpwire"
)

// An address is what a URL says.
type address struct {
	host, port, vhost string
	secure            bool
	heartbeat         time.Duration
}

func parseAddress(u *url.URL) (address, error) {
	a := address{
		host:   cmp.Or(u.Hostname(), "localhost"),
		port:   cmp.Or(u.Port(), "5672"),
		vhost:  cmp.Or(strings.TrimPrefix(u.Path, "/"), "/"),
		secure: u.Scheme == "amqps",
	}
	if a.secure {
		a.port = cmp.Or(u.Port(), "5671")
	}
	if u.Opaque != "" || len(a.vhost) > maxName {
		return a, errors.New("the URL is not of the form amqp://host:port/vhost")
	}
	for key, values := range u.Query() {
		if key != "heartbeat" {
			return a, fmt.Errorf("the URL's parameter %.40q is not supported; use the transport's tls or amqp block", key)
		}
		seconds, err := strconv.ParseUint(values[0], 10, 16)
		if err != nil || seconds == 0 {
			return a, errors.New("the URL's heartbeat must be a number of seconds above 0, or a silent network would go unnoticed")
		}
		a.heartbeat = time.Duration(seconds) * time.Second
	}
	return a, nil
}

// A dialer opens connections to one node.
type dialer struct {
	driver    Driver
	transport *driver.Transport
	settings  TransportBlock
	address   address
}

// A link is one AMQP connection.
type link struct {
	*amqp091.Connection
	socket *socket
}

func (d dialer) dial(ctx context.Context, role string) (*link, error) {
	hostPort := net.JoinHostPort(d.address.host, d.address.port)
	l, err := d.open(ctx, hostPort, role)
	if err != nil {
		return nil, fmt.Errorf("connecting to RabbitMQ at %s: %w", hostPort, err)
	}
	return l, nil
}

func (d dialer) open(ctx context.Context, hostPort, role string) (*link, error) {
	auth, who, err := d.authentication(ctx)
	if err != nil {
		return nil, err
	}
	heartbeat := cmp.Or(d.settings.Heartbeat, d.address.heartbeat, defaultHeartbeat)
	patience := 2 * heartbeat
	raw, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, "tcp", hostPort)
	if err != nil {
		return nil, err
	}
	stream := raw
	if d.address.secure {
		config := cmp.Or(d.transport.TLS, d.driver.TLS, &tls.Config{MinVersion: tls.VersionTLS12}).Clone()
		config.ServerName = cmp.Or(config.ServerName, d.address.host)
		stream = tls.Client(raw, config) // shakes hands on first use
	}
	sock := newSocket(raw, stream, patience)
	stop := context.AfterFunc(ctx, func() { _ = sock.Close() })

	properties := amqp091.Table{"product": "Switchyard", "platform": "Go", "connection_name": d.settings.ConnectionName + " (" + role + ")"}
	c, err := amqp091.Open(sock, amqp091.Config{
		SASL:       []amqp091.Authentication{explainedLogin{auth, properties}},
		Vhost:      d.address.vhost,
		Heartbeat:  heartbeat,
		FrameSize:  128 << 10,
		Locale:     "en_US",
		Properties: properties,
	})
	if !stop() {
		err = context.Cause(ctx)
	} else if err != nil {
		err = d.explain(err, sock.failure(), who)
	}
	if err != nil {
		_ = sock.Close()
		return nil, err
	}
	return &link{c, sock}, nil
}

func (d dialer) authentication(ctx context.Context) (auth amqp091.Authentication, who string, err error) {
	if d.settings.Auth == external {
		return &amqp091.ExternalAuth{}, "the client certificate", nil
	}
	username, password := d.transport.Username, d.transport.Password
	if d.driver.Credentials != nil {
		if username, password, err = d.driver.Credentials(ctx, d.transport.Name); err != nil {
			return nil, "", fmt.Errorf("getting credentials: %w", err)
		}
	}
	if username == "" && password == "" {
		username, password = "guest", "guest"
	}
	return &amqp091.PlainAuth{Username: username, Password: password}, fmt.Sprintf("user %q", username), nil
}

// explainedLogin asks RabbitMQ to say when it refuses a login. Otherwise it
// waits 3 s and hangs up, which looks the same as a broken network. amqp091
// overwrites the capabilities just before it calls Response, so this is the
// only place to add one.
type explainedLogin struct {
	amqp091.Authentication
	properties amqp091.Table
}

func (e explainedLogin) Response() string {
	if capabilities, ok := e.properties["capabilities"].(amqp091.Table); ok {
		capabilities["authentication_failure_close"] = true
	}
	return e.Authentication.Response()
}

// explain picks the real cause of a failed handshake: amqp091 blames the
// credentials for whatever the socket did.
func (d dialer) explain(err, socketErr error, who string) error {
	var remote *net.OpError
	switch code, reason := amqpwire.Refusal(err); {
	case code == amqp091.AccessRefused:
		return driver.Permanent(fmt.Errorf("the login of %s was refused; check the credentials", who))
	case code == amqp091.NotAllowed && !strings.Contains(reason, " limit "):
		return driver.Permanent(fmt.Errorf("%s cannot use the virtual host %q (%s); create it or grant access", who, d.address.vhost, reason))
	case errors.Is(err, amqp091.ErrSASL):
		return driver.Permanent(fmt.Errorf("the broker does not offer auth: %s; add it to auth_mechanisms in rabbitmq.conf", d.settings.Auth))
	case code != 0 || socketErr == nil:
		return err
	case errors.As(socketErr, new(*tls.CertificateVerificationError)):
		return driver.Permanent(fmt.Errorf("%w; give the tls block the broker's CA, and use a host name that is in its certificate", socketErr))
	case errors.As(socketErr, new(tls.RecordHeaderError)):
		return driver.Permanent(fmt.Errorf("%w; use amqp://, or the broker's TLS port", socketErr))
	case errors.As(socketErr, &remote) && remote.Op == "remote error" && !strings.Contains(remote.Error(), "internal error"):
		return driver.Permanent(fmt.Errorf("%w; give the tls block a client certificate that the broker trusts", socketErr))
	}
	return socketErr
}

// close says goodbye for as long as ctx and the heartbeat allow, then hangs up.
func (l *link) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, l.socket.patience)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = l.socket.Close() })()
	_ = l.Close()
	_ = l.socket.Close()
}
