package transport

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/switchyard/switchyard/transport/internal/spool"
)

// A spooler is the one goroutine that moves a channel's messages to the spool
// while the broker cannot take them, and back when it can.
type spooler struct {
	c       *channel
	o       *outbox
	spool   *spool.Spool
	wake    signal
	trouble trouble

	draining *Receipt // the batch that is on its way to the broker
	records  []spool.Record
}

// patience is how long new messages wait for a batch to drain. Letting the
// batch go first is what makes the spool empty under a steady load.
const patience = 250 * time.Millisecond

func (s *spooler) run(ctx context.Context) {
	defer s.endDrain() // closing the outbox has resolved the last batch
	for ctx.Err() == nil {
		state := s.c.link.state.Load()
		if !state.usable() {
			s.o.mu.Lock()
			s.o.divert()
			s.o.mu.Unlock()
		} else if s.draining == nil && !s.startDrain() {
			sleep(ctx, time.Second)
		}
		if s.draining != nil && state.usable() {
			brief, cancel := context.WithTimeout(ctx, patience)
			_ = s.draining.Wait(brief) // endDrain reads the outcomes
			cancel()
			if s.endDrain() && s.spool.Sizes()[s.c.Name].Waiting == 0 {
				continue // what has piled up can go straight to the broker
			}
		}
		s.write()
		var drained <-chan struct{}
		if s.draining != nil {
			drained = s.draining.done
		} else if state.usable() && s.spool.Sizes()[s.c.Name].Waiting > 0 {
			continue
		}
		select {
		case <-drained:
			s.endDrain()
		case <-s.wake:
		case <-state.changed:
		case <-ctx.Done():
		}
	}
}

// write stores all that has piled up, with one sync.
func (s *spooler) write() {
	o := s.o
	o.mu.Lock()
	entries := o.toSpool
	o.toSpool = nil
	records, sent := make([]spool.Record, len(entries)), make([]bool, len(entries))
	for i, e := range entries {
		records[i].Envelope, sent[i], e.touched = e.envelope(), e.touched, true
	}
	o.mu.Unlock()
	if len(entries) == 0 {
		return
	}
	n, err := s.spool.Append(s.c.Name, records)
	s.trouble.set(o.log, "spooling", err)
	o.mu.Lock()
	defer o.mu.Unlock()
	for i, e := range entries {
		if e.touched = sent[i]; i < n {
			o.resolve(e, nil)
		} else {
			o.resolve(e, e.undone(err))
		}
	}
}

// startDrain queues the spool's oldest messages, or ends diverting if there are
// none. It reports whether the spool could be read.
func (s *spooler) startDrain() bool {
	o := s.o
	// More than publishers can add meanwhile, so that the spool shrinks.
	records, err := s.spool.Read(s.c.Name, false, 0, max(4*o.size, 1024))
	if err != nil {
		s.trouble.set(o.log, "spooling", err)
		return false
	}
	if len(records) == 0 {
		s.trouble.set(o.log, "spooling", nil)
		o.mu.Lock()
		defer o.mu.Unlock()
		// One that was diverted in flight may still be in the window, and must
		// not be there twice: it takes the way through the disk.
		if o.diverting = slices.ContainsFunc(o.toSpool, func(e *entry) bool { return e.touched }); o.diverting {
			return true
		}
		for _, e := range o.toSpool {
			e.diverted = false
			o.window.Push(e)
		}
		o.toSpool = nil
		o.start()
		return true
	}
	s.records, s.draining = records, newReceipt(o, s.c.Name, len(records))
	for i, r := range records {
		e := &s.draining.entries[i]
		e.msg.Envelope, e.id, e.fromSpool = r.Envelope, r.Envelope.ID, true
		if r.Refusal != "" {
			e.err = errors.New(r.Refusal)
		} else {
			e.err = s.c.encode(&e.msg.Envelope)
		}
	}
	o.mu.Lock()
	o.diverting = true // refused messages may have been put back
	o.mu.Unlock()
	o.enqueue(s.draining.entries)
	return true
}

// endDrain, once the batch has its outcomes, removes it from the spool but for
// what was refused, which is kept for an operator. It reports whether it did.
func (s *spooler) endDrain() bool {
	if s.draining == nil {
		return false
	}
	select {
	case <-s.draining.done:
	default:
		return false
	}
	var settled []spool.Record
	for i, r := range s.records {
		switch err := s.draining.entries[i].err; {
		case err == nil:
		case errors.Is(err, ErrClosed), errors.Is(err, ErrUnknown) && !s.o.once:
			continue
		default:
			r.Refusal = clip(err.Error(), maxErrorText)
			s.o.log.Error("a spooled message was refused, and is kept in the spool", "id", r.Envelope.ID, "error", err)
		}
		settled = append(settled, r)
	}
	s.draining, s.records = nil, nil
	if err := s.spool.Settle(s.c.Name, settled); err != nil {
		// The batch will be sent again, so do not spin on a disk that is full.
		s.trouble.set(s.o.log, "spooling", err)
		sleep(s.o.yard.sendCtx, time.Second)
	}
	return true
}
