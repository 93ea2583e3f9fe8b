package zeromq

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/switchyard/switchyard/transport/zeromq/internal/zmtp"
)

// A link is the connections to the forwarder in use. Either peer may be nil.
type link struct {
	endpoint endpoint
	ip       string
	pub, sub *zmtp.Peer
}

func (l link) close(ctx context.Context) {
	for _, p := range []*zmtp.Peer{l.pub, l.sub} {
		if p != nil {
			p.Close(ctx)
		}
	}
}

func done(p *zmtp.Peer) <-chan struct{} {
	if p == nil {
		return nil
	}
	return p.Done()
}

func (c *conn) dialEndpoint(ctx context.Context, e endpoint) (link, error) {
	ips, err := c.lookup(ctx, e.host)
	if err != nil {
		return link{}, err
	}
	return c.dialFirst(ctx, e, ips)
}

// dialFirst links to the first of ips that answers, and publishes there from then on.
func (c *conn) dialFirst(ctx context.Context, e endpoint, ips []string) (link, error) {
	var errs []error
	for _, ip := range ips {
		var err error
		l := link{endpoint: e, ip: ip}
		if e.subPort != "" && !c.block.ListenAll {
			if l.sub, err = c.sub.Dial(ctx, net.JoinHostPort(ip, e.subPort)); err == nil {
				err = l.sub.Sync(ctx)
			}
		}
		if e.pubPort != "" && err == nil {
			l.pub, err = c.pub.Dial(ctx, net.JoinHostPort(ip, e.pubPort))
		}
		if err == nil {
			return l, nil
		}
		l.close(ended())
		errs = append(errs, err)
	}
	return link{}, errors.Join(errs...)
}

// follow watches l and its host name, and returns why the connection is lost.
func (c *conn) follow(l link) error {
	var lookups sync.WaitGroup
	defer lookups.Wait()
	for {
		// Names are looked up aside, so that slow DNS does not delay noticing a death.
		ctx, cancel := context.WithCancel(c.ctx)
		answers, host := make(chan []string), l.endpoint.host
		lookups.Go(func() { c.watchName(ctx, host, answers) })
		dead := c.hold(&l, answers)
		cancel()
		if dead == nil {
			return nil
		}
		err := fmt.Errorf("the connection to %s ended: %w", l.ip, dead.Err())
		if !c.block.ListenAll || c.endpoint.subPort == "" || !c.failOver(&l) {
			return err
		}
		c.options.Logger.Warn("publishing to another ZeroMQ forwarder", "address", l.ip, "port", l.endpoint.pubPort, "error", err)
	}
}

// hold keeps l at the address of its name, until a peer dies or the conn closes (nil).
func (c *conn) hold(l *link, answers <-chan []string) *zmtp.Peer {
	for {
		select {
		case <-c.ctx.Done():
			return nil
		case <-done(l.pub):
			return l.pub
		case <-done(l.sub):
			return l.sub
		case ips := <-answers:
			if !slices.Contains(ips, l.ip) {
				c.move(l, ips)
			}
		}
	}
}

// watchName sends each answer for host. While DNS fails, the last answer stands.
func (c *conn) watchName(ctx context.Context, host string, answers chan<- []string) {
	for sleep(ctx, c.block.ResolveInterval) {
		ips, err := c.lookup(ctx, host)
		if err != nil {
			if ctx.Err() == nil {
				c.options.Logger.Warn("cannot look up the ZeroMQ forwarder; staying at its last address", "host", host, "error", err)
			}
			continue
		}
		select {
		case answers <- ips:
		case <-ctx.Done():
		}
	}
}

// move connects to the new address before it leaves the old one. Reporting the
// connection as lost instead would discard what waits in the receivers' queues.
func (c *conn) move(l *link, ips []string) {
	next, err := c.dialFirst(c.ctx, l.endpoint, ips)
	if err != nil {
		if c.ctx.Err() == nil {
			c.options.Logger.Warn("the ZeroMQ forwarder's new address does not answer; staying at the old one", "host", l.endpoint.host, "error", err)
		}
		return
	}
	c.options.Logger.Info("following the ZeroMQ forwarder's name", "host", l.endpoint.host, "from", l.ip, "to", next.ip)
	// A sender that chose the old peer a moment ago must finish before that closes.
	c.sending.Lock()
	old := *l
	*l = next
	c.sending.Unlock()
	c.wg.Go(func() { linger(old) })
}

// linger closes l politely. Closing the sockets cuts it short.
func linger(l link) {
	ctx, cancel := context.WithTimeout(context.Background(), zmtp.Linger)
	defer cancel()
	l.close(ctx)
}

// failOver moves the publisher down the list. It stands in for the transport's
// reconnecting, which would also cut the subscribers off from the spare just
// as the messages begin to arrive there.
func (c *conn) failOver(l *link) bool {
	c.sending.Lock()
	defer c.sending.Unlock()
	at := slices.Index(c.endpoints, l.endpoint)
	for i := range c.endpoints {
		if next, err := c.dialEndpoint(c.ctx, c.endpoints[(at+1+i)%len(c.endpoints)]); err == nil {
			*l = next
			return true
		}
	}
	return false
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
