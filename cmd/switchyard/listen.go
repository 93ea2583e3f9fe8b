package main

import (
	"context"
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
