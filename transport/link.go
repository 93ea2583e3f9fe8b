package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/switchyard/switchyard/internal/plan"
	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/internal/spool"
)

const (
	connectTimeout = 10 * time.Second
	setupTimeout   = 30 * time.Second // to declare, or to open a sender or receiver
	closeTimeout   = 2 * time.Second  // to close politely what has failed
)

// A link is the supervisor of one transport's connection. It alone connects;
// senders and receivers wait for it.
type link struct {
	*plan.Transport
	caps    driver.Capabilities
	passive bool
	spool   *spool.Spool

	replies      *outbox
	replyChannel *driver.Channel

	topology atomic.Pointer[driver.Topology]
	state    atomic.Pointer[linkState]
	mu       sync.Mutex // orders changes of state

	declaring  chan struct{} // a lock that can be waited for with a context
	declaredAt time.Time     // when the last good Declare began; under declaring
}

// A linkState never changes. changed is closed when another takes its place.
type linkState struct {
	conn    *connection // nil while down
	blocked string
	err     error // why it is down
	fatal   error // the same, if every address was tried and one failed for good
	since   time.Time
	changed chan struct{}

	connects    int
	rounds      int           // in which every address failed
	blockedTime time.Duration // before since
}

func (s *linkState) usable() bool { return s.conn != nil && s.blocked == "" }

// A connection is a driver's Conn, and the Events that it reports to.
type connection struct {
	driver.Conn
	link    *link
	address string
	ctx     context.Context // ends when the connection is lost
	lose    context.CancelCauseFunc
	blocked string // under link.mu
}

func (c *connection) Lost(err error) {
	if err == nil {
		err = errors.New("the connection was closed")
	}
	c.lose(err)
}

func (c *connection) Blocked(reason string) { c.setBlocked(cmp.Or(reason, "no reason given")) }
func (c *connection) Unblocked()            { c.setBlocked("") }

func (c *connection) setBlocked(reason string) {
	c.link.update(func(s *linkState) {
		if c.blocked = reason; s.conn != c || s.blocked == reason {
			return
		}
		if s.blocked = reason; reason != "" {
			c.link.Logger.Warn("the broker blocks publishers", "reason", reason)
		} else {
			c.link.Logger.Info("the broker accepts publishes again")
		}
	})
}

func newLink(t *plan.Transport, passive bool) *link {
	l := &link{Transport: t, passive: passive, declaring: make(chan struct{}, 1)}
	l.topology.Store(&driver.Topology{})
	l.state.Store(&linkState{err: errors.New("not connected yet"), since: time.Now(), changed: make(chan struct{})})
	return l
}

func (l *link) update(edit func(*linkState)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	old := l.state.Load()
	next := *old
	edit(&next)
	if next.conn != old.conn || next.blocked != old.blocked {
		if next.since = time.Now(); old.blocked != "" {
			next.blockedTime += next.since.Sub(old.since)
		}
	}
	next.changed = make(chan struct{})
	l.state.Store(&next)
	close(old.changed)
}

// newBackoff tops out well under a second, so that service resumes soon after
// the broker does; the jitter spreads a crowd of clients.
func newBackoff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: 20 * time.Millisecond, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: 500 * time.Millisecond}
}

// supervise keeps the link connected until ctx ends. It leaves the last
// connection open, for close.
func (l *link) supervise(ctx context.Context) {
	pause := newBackoff()
	var fatal error
	logged := map[*url.URL]string{}
	for next, failed := 0, 0; ctx.Err() == nil; next++ {
		u := l.URLs[next%len(l.URLs)]
		c, err := l.connect(ctx, u)
		if err == nil {
			failed, fatal = 0, nil
			clear(logged)
			began := time.Now()
			if l.hold(ctx, c); time.Since(began) > time.Second {
				pause.Reset()
			}
			sleep(ctx, pause.NextBackOff())
			continue
		}
		if ctx.Err() != nil {
			return
		}
		if kind := rootCause(err); logged[u] != kind {
			logged[u] = kind
			l.Logger.Warn("cannot connect; trying on", "error", err)
		}
		if driver.IsPermanent(err) {
			fatal = err
		}
		failed++
		round := failed%len(l.URLs) == 0
		l.update(func(s *linkState) {
			if s.err = err; round {
				s.fatal, fatal = fatal, nil
				s.rounds++
			}
		})
		if round {
			sleep(ctx, pause.NextBackOff())
		}
	}
}

// rootCause is the part of an error that stays the same between attempts: the
// rest holds local ports and the like.
func rootCause(err error) string {
	text := err.Error()
	return text[strings.LastIndex(text, ": ")+1:]
}

func (l *link) connect(ctx context.Context, u *url.URL) (*connection, error) {
	// The query is left out since it may hold a token.
	c := &connection{link: l, address: (&url.URL{Scheme: u.Scheme, Opaque: u.Opaque, Host: u.Host, Path: u.Path, OmitHost: u.OmitHost}).String()}
	c.ctx, c.lose = context.WithCancelCause(context.Background())
	dialing, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	var err error
	if c.Conn, err = l.Driver.Connect(dialing, &l.Transport.Transport, u, c); err != nil {
		c.lose(err)
		return nil, fmt.Errorf("connecting to %s: %w", c.address, err)
	}
	if err := l.declare(ctx, c, time.Time{}); err != nil {
		c.lose(err)
		c.discard()
		return nil, fmt.Errorf("declaring on %s: %w", c.address, err)
	}
	return c, nil
}

// hold offers c to senders and receivers until it is lost or ctx ends.
func (l *link) hold(ctx context.Context, c *connection) {
	l.update(func(s *linkState) {
		s.conn, s.blocked, s.err, s.fatal = c, c.blocked, nil, nil
		s.connects++
		l.Logger.Info("connected", "address", c.address)
	})
	select {
	case <-ctx.Done():
	case <-c.ctx.Done():
		err := fmt.Errorf("the connection to %s was lost: %w", c.address, context.Cause(c.ctx))
		l.Logger.Warn("disconnected", "error", err)
		l.update(func(s *linkState) { s.conn, s.blocked, s.err = nil, "", err })
		c.discard()
	}
}

// discard closes a connection that is of no more use, without waiting on the network.
func (c *connection) discard() { _ = c.Close(c.ctx) }

// declare declares the topology, unless that was last begun after since.
// Many senders and receivers fail together, and one repair serves them all.
func (l *link) declare(ctx context.Context, c *connection, since time.Time) error {
	if l.passive {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, setupTimeout)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	select {
	case l.declaring <- struct{}{}:
		defer func() { <-l.declaring }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if !since.IsZero() && l.declaredAt.After(since) {
		return nil
	}
	began := time.Now()
	if err := c.Declare(ctx, *l.topology.Load()); err != nil {
		return err
	}
	l.declaredAt = began
	return nil
}

// repair follows the failure of a sender or receiver. If the connection itself
// lives, something may have been deleted. It returns the best account of the cause.
func (l *link) repair(ctx context.Context, c *connection, cause error, pause *backoff.ExponentialBackOff) error {
	failed := time.Now()
	// The pause also lets the loss of the whole connection be reported first.
	if sleep(ctx, pause.NextBackOff()); c.ctx.Err() != nil || ctx.Err() != nil {
		return nil
	}
	if err := l.declare(ctx, c, failed); driver.IsPermanent(err) {
		return err
	}
	return cause
}

// await returns a live connection, waiting for one until ctx ends.
func (l *link) await(ctx context.Context) (*connection, error) {
	for {
		s := l.state.Load()
		if s.conn != nil && s.conn.ctx.Err() == nil {
			return s.conn, nil
		}
		if errors.Is(s.err, ErrClosed) {
			return nil, ErrClosed
		}
		select {
		case <-s.changed:
		case <-ctx.Done():
			return nil, l.explain(ctx.Err())
		}
	}
}

// explain adds to err why the link cannot be used, if it cannot.
func (l *link) explain(err error) error {
	switch s := l.state.Load(); {
	case s.conn == nil:
		return fmt.Errorf("%w: transport %q is down: %s", err, l.Name, s.err.Error())
	case s.blocked != "":
		return fmt.Errorf("%w: transport %q is blocked by its broker: %s", err, l.Name, s.blocked)
	}
	return err
}

// close follows the end of supervise.
func (l *link) close(ctx context.Context) error {
	c := l.state.Load().conn
	l.update(func(s *linkState) { s.conn, s.blocked, s.err = nil, "", ErrClosed })
	if c == nil {
		return nil
	}
	lost := c.ctx.Err() != nil
	if lost {
		ctx = c.ctx
	}
	c.lose(ErrClosed)
	if err := c.Close(ctx); err != nil && !lost {
		return fmt.Errorf("closing transport %q: %w", l.Name, err)
	}
	return nil
}

// A trouble is a problem that lasts. It is logged when it comes and when it goes.
type trouble struct {
	mu  sync.Mutex
	err error
}

func (t *trouble) get() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.err
}

func (t *trouble) set(log *slog.Logger, what string, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil && (t.err == nil || driver.IsPermanent(err) && !driver.IsPermanent(t.err)) {
		log.Warn(what+" is interrupted", "error", err)
	} else if err == nil && t.err != nil {
		log.Info(what + " has resumed")
	}
	t.err = err
}
