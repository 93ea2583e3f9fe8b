package ingress

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/switchyard/switchyard/broker/internal/web"
)

// Serve answers on listener until ctx ends. It then stops accepting, lets the
// posts under way finish, and returns nil. Close the broker after that.
func (p *Proxy) Serve(ctx context.Context, listener net.Listener) error {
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
	return web.Serve(ctx, server, listener, longest)
}
