package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"
)

// An address is host:port. It may be typed as a bare port, or as ZeroMQ's tcp://*:port.
type address string

func (a *address) UnmarshalText(text []byte) error {
	value := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(string(text))), "tcp://")
	if !strings.Contains(value, ":") {
		value = ":" + value
	}
	host, port, err := net.SplitHostPort(value)
	if err != nil || port == "" || strings.Trim(port, "0123456789") != "" {
		return fmt.Errorf("%q is not an address like 127.0.0.1:8080 or :8080", text)
	}
	*a = address(net.JoinHostPort(strings.TrimPrefix(host, "*"), port))
	return nil
}

func (a address) listen(ctx context.Context) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, "tcp", string(a))
}

// tlsFlags lets a command serve HTTPS.
type tlsFlags struct {
	CertFile string `and:"tls" placeholder:"FILE" help:"Serve HTTPS with this PEM certificate."`
	KeyFile  string `and:"tls" placeholder:"FILE" help:"The certificate's PEM key."`
}

func (f tlsFlags) scheme() string {
	if f.CertFile == "" {
		return "http"
	}
	return "https"
}

// serverTLS returns nil for plain HTTP.
func (f tlsFlags) serverTLS() (*tls.Config, error) {
	if f.CertFile == "" {
		return nil, nil
	}
	certificate, err := tls.LoadX509KeyPair(f.CertFile, f.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("reading --cert-file and --key-file: %w", err)
	}
	return &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}, nil
}

// givenToken refuses an empty token: a secret that failed to load must not open the door.
func givenToken(flag *string, variable string) (string, error) {
	if flag == nil {
		return "", nil
	}
	if *flag == "" {
		return "", fmt.Errorf("the token is empty; give one, or leave out --token and %s", variable)
	}
	return *flag, nil
}

// healthFlag gives a command that runs for good a route for probes.
type healthFlag struct {
	Health address `placeholder:"ADDR" help:"Serve the state and counters at http://ADDR/health."`
}

func (f healthFlag) serveHealth(ctx context.Context, health http.Handler) (stop func(), err error) {
	if f.Health == "" {
		return func() {}, nil
	}
	listener, err := f.Health.listen(ctx)
	if err != nil {
		return nil, fmt.Errorf("--health: %w", err)
	}
	routes := http.NewServeMux()
	routes.Handle("GET /health", health)
	server := &http.Server{Handler: routes, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second}
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = server.Serve(listener) // it ends by Close, and a probe notices any other end
	}()
	notef("health at http://%s/health", listener.Addr())
	return func() {
		_ = server.Close()
		<-done
	}, nil
}
