package watermill

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"runtime"
	"strings"

	wm "github.com/ThreeDotsLabs/watermill"
	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"

	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/internal/amqpwire"
)

// A link is one of watermill-amqp's connections. Closing its socket is what
// ends a call that hangs.
type link struct {
	*wmamqp.ConnectionWrapper
	socket  net.Conn
	ended   <-chan *amqp091.Error
	blocked <-chan amqp091.Blocking
}

func (d AMQP) dial(ctx context.Context, t *driver.Transport, u *url.URL) (*link, error) {
	l := &link{}
	stop := func() bool { return true }
	config := &amqp091.Config{
		Heartbeat:  heartbeatOf(t),
		Properties: amqp091.Table{"product": "Switchyard on watermill-amqp", "connection_name": t.Name},
		Dial: func(network, address string) (_ net.Conn, err error) {
			if l.socket != nil {
				return nil, errClosed // the transport reconnects, not watermill-amqp
			}
			if l.socket, err = new(net.Dialer).DialContext(ctx, network, address); err == nil {
				stop = context.AfterFunc(ctx, func() { _ = l.socket.Close() })
			}
			return l.socket, err
		},
	}
	if t.Username != "" || t.Password != "" {
		config.SASL = []amqp091.Authentication{&amqp091.PlainAuth{Username: t.Username, Password: t.Password}}
	}
	if u.Scheme == secureScheme {
		config.TLSClientConfig = cmp.Or(t.TLS, d.TLS, &tls.Config{MinVersion: tls.VersionTLS12}).Clone()
	}
	address := *u
	address.Scheme = strings.TrimPrefix(u.Scheme, "watermill+")
	var err error
	l.ConnectionWrapper, err = wmamqp.NewConnection(wmamqp.ConnectionConfig{AmqpURI: address.String(), AmqpConfig: config}, noRecovery{})
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		if l.socket != nil {
			_ = l.socket.Close()
		}
		return nil, explainDial(err)
	}
	l.ended = l.Connection().NotifyClose(make(chan *amqp091.Error, 1))
	l.blocked = l.Connection().NotifyBlocked(make(chan amqp091.Blocking, 4))
	return l, nil
}

func explainDial(err error) error {
	switch code, _ := amqpwire.Refusal(err); {
	case errors.Is(err, amqp091.ErrCredentials), code == amqp091.AccessRefused:
		return driver.Permanent(errors.New("the login was refused; check the credentials"))
	case code == amqp091.NotAllowed:
		return driver.Permanent(fmt.Errorf("%w; create the virtual host or grant access", err))
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return driver.Permanent(fmt.Errorf("%w; give the tls block the broker's CA, and use a host name that is in its certificate", err))
	}
	return err
}

// noRecovery turns off watermill-amqp's reconnecting, which has no switch, would
// fight the transport's, and has data races with Publish and Subscribe. The
// goroutine that does it logs before anything else, and is ended there.
type noRecovery struct{ wm.NopLogger }

func (noRecovery) Debug(text string, _ wm.LogFields) {
	if text == "handleConnectionClose is waiting for c.connected" {
		runtime.Goexit()
	}
}

// report passes on the state of l until it is closed.
func (l *link) report(events driver.Events) {
	for b := range l.blocked {
		if b.Active {
			events.Blocked(b.Reason)
		} else {
			events.Unblocked()
		}
	}
	if err := <-l.ended; err != nil {
		events.Lost(err)
	}
}

// close says goodbye for as long as ctx lasts, and then hangs up.
func (l *link) close(ctx context.Context) {
	defer context.AfterFunc(ctx, func() { _ = l.socket.Close() })()
	_ = l.Connection().Close()
	_ = l.socket.Close()
}
