package handlers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/switchyard/switchyard/dispatch"
	"github.com/switchyard/switchyard/envelope"
)

// A transaction applies one message to its entity's record, once.
//
// It needs only single-key writes. A record names the last message that it took
// in, and whoever replaces it first gives that message a done mark of its own.
// So a committed message is always in the record or marked: one who reads the
// record, then finds no mark, then swaps that same record, cannot repeat it.
type transaction struct {
	*guard
	d     *dispatch.Delivery
	kind  string
	key   Key
	scope string
	start time.Time
}

// A step turns the loaded record into the next, emitting on the way. It is
// called again after a conflict.
type step func(r *record) error

func (g *guard) begin(d *dispatch.Delivery, kind string) (*transaction, error) {
	switch n := len(d.CorrelationID); {
	case n == 0:
		return nil, fmt.Errorf("handler %q: the message has no correlation id to name its entity; set one when publishing, or give its envelope.Type a CorrelationID function", g.name)
	case n > maxEntity:
		return nil, fmt.Errorf("handler %q: the correlation id has %d bytes, and an entity's may have %d", g.name, n, maxEntity)
	}
	scope, err := g.scope(d)
	key := Key{Space: entitySpace(g.name), ID: d.CorrelationID}
	return &transaction{guard: g, d: d, kind: kind, key: key, scope: scope, start: time.Now()}, err
}

func (t *transaction) run(ctx context.Context, change step) error {
	var (
		next    record
		outputs []envelope.Output
		stepped bool
	)
	for {
		entry, loaded, err := t.load(ctx)
		if err != nil {
			return err
		}
		if done, err := t.done(ctx, loaded.Last); err != nil {
			return err
		} else if done {
			t.OnDuplicate(t.d)
			return nil
		}
		// A swap also fails when pending outputs were only struck off. The step stands then.
		if !stepped || next.Commits != loaded.Commits+1 {
			if stepped {
				t.OnConflict(t.d)
			}
			next, stepped = loaded, true
			if outputs, err = t.collect(t.d, func() error { return change(&next) }); err != nil {
				return err
			}
			next.Commits++
		}
		// A handler that used up its time-out and yet succeeded must be able to commit.
		err = t.commit(context.WithoutCancel(ctx), entry, loaded.Last, next, outputs)
		if !errors.Is(err, ErrConflict) {
			return err
		}
	}
}

// load reads the record, and sends what its last commit left pending.
func (t *transaction) load(ctx context.Context) (Entry, record, error) {
	for {
		entry, err := t.get(ctx, t.key)
		if err != nil {
			return Entry{}, record{}, err
		}
		r, err := decodeRecord(entry.Value, t.kind, t.name, t.key.ID)
		if err != nil || len(r.Last.Pending) == 0 {
			return entry, r, err
		}
		if err := dispatch.SendOutputs(ctx, t.d, restoreOutputs(r.Last.Pending)...); err != nil {
			err = t.fail(fmt.Errorf("sending the outputs of its last commit: %w", err))
			if ctx.Err() != nil {
				err = dispatch.Hold(err) // the broker is away, which is not a refusal
			}
			return Entry{}, record{}, err
		}
		if entry, err = t.strikeOff(ctx, entry, &r); !errors.Is(err, ErrConflict) {
			return entry, r, err
		}
	}
}

// strikeOff records that r's outputs are confirmed. Its window starts now.
func (t *transaction) strikeOff(ctx context.Context, entry Entry, r *record) (Entry, error) {
	r.Last.Pending, r.Last.Until = nil, max(r.Last.Until, t.windowEnd())
	return t.write(ctx, entry, r)
}

func (t *transaction) write(ctx context.Context, old Entry, r *record) (Entry, error) {
	value, err := json.Marshal(r)
	if err != nil {
		return Entry{}, t.fail(fmt.Errorf("encoding its record: %w", err))
	}
	return t.swap(ctx, t.key, old, value, 0)
}

func (t *transaction) done(ctx context.Context, last commit) (bool, error) {
	if last.Scope == "" {
		return false, nil // a new entity
	}
	if last.Scope == t.scope && time.Now().UnixMilli() < last.Until {
		return true, nil
	}
	entry, err := t.get(ctx, Key{Space: doneSpace(t.name), ID: t.scope})
	if err != nil {
		return false, err
	}
	return t.isDone(entry)
}

func (t *transaction) commit(ctx context.Context, old Entry, previous commit, next record, outputs []envelope.Output) error {
	if left := time.Until(time.UnixMilli(previous.Until)); left > 0 {
		if err := t.put(ctx, Key{Space: doneSpace(t.name), ID: previous.Scope}, doneMark, left); err != nil {
			return err
		}
	}
	next.Last = commit{Scope: t.scope, Until: t.windowEnd(), Pending: storeOutputs(outputs)}
	entry, err := t.write(ctx, old, &next)
	if err != nil || len(outputs) == 0 {
		return err
	}
	emit(t.d, outputs)
	t.d.Finally(func(ctx context.Context, err error) error {
		if err != nil {
			return nil // they stay pending
		}
		return t.insist(ctx, t.d, func() error {
			// After a conflict, whoever came next has sent them too and struck them off.
			if _, err := t.strikeOff(ctx, entry, &next); !errors.Is(err, ErrConflict) {
				return err
			}
			return nil
		})
	})
	return nil
}

func (t *transaction) windowEnd() int64 { return time.Now().Add(t.Window).UnixMilli() }

func (t *transaction) fail(err error) error { return entityError(t.name, t.key.ID, err) }
