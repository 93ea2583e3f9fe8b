package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/internal/ids"
	"github.com/switchyard/switchyard/transport/driver"
)

// A ParkingLot is where a subscription's messages rest after their last
// attempt. Each method works through what was there when it began, oldest
// first and in flat memory. In one process they take turns, so the body of a
// loop over List must not call another.
type ParkingLot struct{ sub *subscription }

// A Parked is a message in a parking lot, with its original topic.
type Parked struct {
	envelope.Envelope
	// Error is the text of the last failure.
	Error    string
	Attempts int
	// ParkedAt is zero where the broker parked it, for overflow.
	ParkedAt time.Time
}

// A Selection picks parked messages. The zero value picks none, and is an error.
type Selection struct {
	// All picks every message.
	All bool
	// IDs, Error and Match each narrow the choice: a message has one of the ids,
	// its error holds the text in any letter case, and the function accepts it.
	IDs   []string
	Error string
	Match func(Parked) bool
	// Limit is the most messages to pick, oldest first. The rest of the lot is
	// then not read. Default: no limit.
	Limit int
	// Progress, if set, is called for each message that has been replayed or dropped.
	Progress func(Parked)
}

// ReplayOptions changes how messages are replayed.
type ReplayOptions struct {
	// Body, unless nil, takes the place of each message's body.
	Body []byte
	// Rate is the most messages a second. Default: no limit.
	Rate float64
}

// Parking returns the parking lot of a subscription.
func (y *Yard) Parking(subscription string) (*ParkingLot, error) {
	s, err := y.subscription(subscription)
	if err != nil {
		return nil, err
	}
	if s.failures == nil {
		return nil, fmt.Errorf("subscription %q is at-most-once and has no parking lot; set failures: to a transport with queues", subscription)
	}
	return &ParkingLot{s}, nil
}

// Depth counts the parked messages.
func (p *ParkingLot) Depth(ctx context.Context) (int, error) {
	return p.sub.failures.depth(ctx, p.sub.queue(driver.Parking))
}

// A visit is one parked message under a walk.
type visit struct {
	Parked
	tag     uint64
	native  driver.Native
	history history
}

// walk shows f the messages a batch at a time, until it returns false.
func (p *ParkingLot) walk(ctx context.Context, f func(driver.Receiver, []visit) (more bool, err error)) (err error) {
	s := p.sub
	defer func() {
		if err != nil {
			err = fmt.Errorf("parking lot %q: %w", s.Lent.Parking, err)
		}
	}()
	// A broker shows a message to one reader at a time.
	select {
	case s.browsing <- struct{}{}:
		defer func() { <-s.browsing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	browser, err := s.failures.browser(ctx)
	if err != nil {
		return err
	}
	cursor, err := browser.Browse(ctx, s.Lent)
	if err != nil {
		return err
	}
	defer func() {
		closing, cancel := afterwards(ctx)
		defer cancel()
		if closeErr := cursor.Close(closing); err == nil {
			err = closeErr
		}
	}()
	buf, visits := make([]driver.Delivery, 64), make([]visit, 0, 64)
	for {
		n, readErr := cursor.Receive(ctx, buf)
		visits = visits[:0]
		for i := range buf[:n] {
			visits = append(visits, s.visit(&buf[i]))
		}
		if more, err := f(cursor, visits); !more || err != nil {
			return err
		}
		if errors.Is(readErr, io.EOF) {
			return nil
		} else if readErr != nil {
			return readErr
		}
	}
}

// afterwards is the context for tidying up after work under ctx: even an
// interrupted walk gets a moment to send its acks.
func afterwards(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx.Err() == nil {
		return bounded(ctx, setupTimeout)
	}
	return context.WithTimeout(context.WithoutCancel(ctx), 250*time.Millisecond)
}

func (s *subscription) visit(in *driver.Delivery) visit {
	h, _ := s.unpack(in) // a payload in the wrong format is shown as it is
	if !h.copied {
		h.reason = "the subscription was at its max_depth"
	}
	if in.ID == "" { // the same on each listing, so that it can be picked
		in.ID = ids.Derive(in.Topic, string(in.Body))
	}
	return visit{Parked: Parked{Envelope: in.Envelope, Error: h.reason, Attempts: h.attempts, ParkedAt: h.failedAt}, tag: in.Tag, native: in.Native, history: h}
}

// List yields the parked messages and leaves them as they are. An error ends it.
func (p *ParkingLot) List(ctx context.Context) iter.Seq2[Parked, error] {
	return func(yield func(Parked, error) bool) {
		more := true
		err := p.walk(ctx, func(_ driver.Receiver, visits []visit) (bool, error) {
			for i := 0; more && i < len(visits); i++ {
				more = yield(visits[i].Parked, nil)
			}
			return more, nil
		})
		if err != nil && more {
			yield(Parked{}, err)
		}
	}
}

// Drop deletes the selected messages, and returns their number.
func (p *ParkingLot) Drop(ctx context.Context, which Selection) (int, error) {
	return p.remove(ctx, which, func(visit) (*Receipt, error) { return nil, nil })
}

// Replay sends the selected messages back to their subscription and no other,
// with their ids kept, their attempts reset and any deadline but a request's
// lifted, and returns their number. A message leaves the lot only once its copy
// is confirmed, so an interrupted replay loses nothing, though it may repeat a few.
func (p *ParkingLot) Replay(ctx context.Context, which Selection, options ReplayOptions) (int, error) {
	limiter := rate.NewLimiter(rate.Inf, 1)
	if options.Rate > 0 {
		limiter.SetLimit(rate.Limit(options.Rate))
	}
	work := p.sub.outbox(p.sub.queue(driver.Work))
	return p.remove(ctx, which, func(v visit) (*Receipt, error) {
		if err := limiter.Wait(ctx); err != nil {
			return nil, err
		}
		if options.Body != nil {
			v.Body = options.Body
		}
		if v.ReplyTo == "" { // a request's caller has gone
			v.Deadline = time.Time{}
		}
		return work.post(pack(v.Envelope, v.native, history{retained: v.history.retained, undecoded: v.history.undecoded})), nil
	})
}

// remove acks each selected message once the receipt that before gave, if any, is good.
func (p *ParkingLot) remove(ctx context.Context, which Selection, before func(visit) (*Receipt, error)) (removed int, err error) {
	selected, err := which.matcher()
	if err != nil {
		return 0, err
	}
	err = p.walk(ctx, func(cursor driver.Receiver, visits []visit) (bool, error) {
		visits = slices.DeleteFunc(visits, func(v visit) bool { return !selected(v.Parked) })
		if which.Limit > 0 {
			visits = visits[:min(len(visits), which.Limit-removed)]
		}
		var failure error
		var receipts []*Receipt
		// settle acks what is confirmed at the front, waiting for it if asked to.
		settle := func(wait bool) {
			var tags []uint64
			for len(receipts) > 0 && (wait || receipts[0] == nil || isClosed(receipts[0].done)) {
				v, r := visits[0], receipts[0]
				if visits, receipts = visits[1:], receipts[1:]; r != nil && r.conclude(ctx) != nil {
					failure = cmp.Or(failure, fmt.Errorf("replaying message %q: %w", v.ID, r.entries[0].err))
					continue
				}
				if tags, removed = append(tags, v.tag), removed+1; which.Progress != nil {
					which.Progress(v.Parked)
				}
			}
			if len(tags) > 0 {
				acking, cancel := afterwards(ctx)
				defer cancel()
				slices.Sort(tags)
				failure = cmp.Or(failure, cursor.Ack(acking, tags, 0))
			}
		}
		for _, v := range visits {
			r, err := before(v)
			if failure = cmp.Or(failure, err); err != nil {
				break
			}
			if receipts = append(receipts, r); r != nil {
				settle(false)
			}
		}
		settle(true)
		return which.Limit <= 0 || removed < which.Limit, failure
	})
	return removed, err
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (s Selection) matcher() (func(Parked) bool, error) {
	if !s.All && len(s.IDs) == 0 && s.Error == "" && s.Match == nil {
		return nil, errors.New("no parked message is selected; give ids, the text of an error, or all")
	}
	wanted := make(map[string]bool, len(s.IDs))
	for _, id := range s.IDs {
		wanted[id] = true
	}
	text := strings.ToLower(s.Error)
	return func(p Parked) bool {
		return (len(wanted) == 0 || wanted[p.ID]) && strings.Contains(strings.ToLower(p.Error), text) && (s.Match == nil || s.Match(p))
	}, nil
}
