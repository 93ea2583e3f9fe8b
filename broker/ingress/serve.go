package ingress

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"
)

// Serve answers on listener until ctx ends. It then stops accepting, lets the
// posts under way finish, and returns nil. Close the broker after that.
func (p *Proxy) Serve(ctx context.Context, listener net.Listener) error {
	defer listener.Close()
	longest := p.options.ReadTimeout + p.options.PublishTimeout + 5*time.Second
	server := &http.Server{
		Handler:        p,
		ReadTimeout:    p.options.ReadTimeout,
		WriteTimeout:   longest,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 64 << 10,
		TLSConfig:      p.options.TLS.Clone(),
		ErrorLog:       slog.NewLogLogger(p.options.Logger.Handler(), slog.LevelDebug),
	}
	served := make(chan error, 1)
	go func() {
		if server.TLSConfig != nil {
			served <- server.ServeTLS(listener, "", "")
		} else {
			served <- server.Serve(listener)
		}
	}()
	select {
	case err := <-served:
		return errors.Join(fmt.Errorf("serving on %s: %w", listener.Addr(), err), server.Close())
	case <-ctx.Done():
	}
	patience, cancel := context.WithTimeout(context.WithoutCancel(ctx), longest)
	defer cancel()
	err := server.Shutdown(patience)
	<-served
	if err != nil {
		return errors.Join(fmt.Errorf("stopping the proxy on %s: %w", listener.Addr(), err), server.Close())
	}
	return nil
}
