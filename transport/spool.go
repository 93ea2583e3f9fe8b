package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/transport/internal/spool"
)

// A Spool is an operator's view of the messages that a transport keeps on disk.
type Spool struct {
	yard *Yard
	link *link
}

// A Spooled is a message in a spool.
type Spooled struct {
	envelope.Envelope
	Channel string
	// Refusal is why the broker turned the message down, or "" if it still waits.
	Refusal string
}

// Spool returns the spool of a transport.
func (y *Yard) Spool(transport string) (*Spool, error) {
	l, err := lookUp(y.links, "transport", transport)
	if err != nil {
		return nil, err
	}
	if l.spool == nil {
		return nil, fmt.Errorf("transport %q has no spool; give it spool: {dir: ...}", transport)
	}
	return &Spool{y, l}, nil
}

// pages calls f with every channel's waiting or refused records, a part at a time.
func (s *Spool) pages(ctx context.Context, refused bool, f func(channel string, page []spool.Record) (more bool, err error)) (more bool, err error) {
	sizes := s.link.spool.Sizes()
	for _, channel := range slices.Sorted(maps.Keys(sizes)) {
		// Counting down ends the walk even while records are being added.
		left := sizes[channel].Waiting
		if refused {
			left = sizes[channel].Refused
		}
		for after := uint64(0); left > 0; {
			page, err := s.link.spool.Read(channel, refused, after, min(left, 1024))
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return false, err
			}
			if len(page) == 0 {
				break
			}
			if more, err := f(channel, page); !more || err != nil {
				return false, err
			}
			left, after = left-len(page), page[len(page)-1].Seq
		}
	}
	return true, nil
}

// List yields the messages that wait and then those refused, each by channel
// and oldest first. An error ends it.
func (s *Spool) List(ctx context.Context) iter.Seq2[Spooled, error] {
	return func(yield func(Spooled, error) bool) {
		for _, refused := range []bool{false, true} {
			more, err := s.pages(ctx, refused, func(channel string, page []spool.Record) (bool, error) {
				for _, r := range page {
					if !yield(Spooled{Envelope: r.Envelope, Channel: channel, Refusal: r.Refusal}, nil) {
						return false, nil
					}
				}
				return true, nil
			})
			if err != nil {
				yield(Spooled{}, err)
			}
			if !more {
				return
			}
		}
	}
}

// Flush waits until no message waits in the spool. They are sent without it too.
func (s *Spool) Flush(ctx context.Context) error {
	if s.link.passive {
		return errors.New("a passive broker does not send its spool")
	}
	for {
		waiting := 0
		for name, size := range s.link.spool.Sizes() {
			if c := s.yard.channels[name]; size.Waiting > 0 && (c == nil || c.link != s.link) {
				return fmt.Errorf("the spool holds %d messages for channel %q, which transport %q no longer has; add it again", size.Waiting, name, s.link.Name)
			}
			waiting += size.Waiting
		}
		if waiting == 0 {
			return nil
		}
		if s.yard.sendCtx.Err() != nil {
			return ErrClosed
		}
		if !sleep(ctx, 20*time.Millisecond) {
			return fmt.Errorf("%d messages are still in the spool: %w", waiting, s.link.explain(ctx.Err()))
		}
	}
}

// Replay puts the refused messages behind those that wait, and returns their number.
func (s *Spool) Replay(ctx context.Context) (int, error) { return s.reconsider(ctx, true) }

// Drop deletes the refused messages, and returns their number.
func (s *Spool) Drop(ctx context.Context) (int, error) { return s.reconsider(ctx, false) }

func (s *Spool) reconsider(ctx context.Context, requeue bool) (n int, err error) {
	_, err = s.pages(ctx, true, func(name string, page []spool.Record) (bool, error) {
		if err := s.link.spool.Reconsider(name, page, requeue); err != nil {
			return false, err
		}
		n += len(page)
		if c := s.yard.channels[name]; c != nil && c.outbox.spooler != nil {
			c.outbox.spooler.wake.raise()
		}
		return true, nil
	})
	return n, err
}
