package vitals

import (
	"context"
	"iter"
	"slices"

	"github.com/switchyard/switchyard/handlers"
)

// name is that of the handlers in the store. Both share each collar's entity.
const name = "vitals"

// State is all that is known of one collar.
type State struct {
	// Latest is nil until a reading is accepted.
	Latest *Reading `json:"latest,omitempty"`
	// Readings counts those accepted.
	Readings int `json:"readings"`
	// RestingSince is the TS of the first reading of the present rest, or 0.
	RestingSince int64  `json:"restingSince,omitempty"`
	Status       Status `json:"status,omitempty"`
	// StatusNanos is the time of that status in nanoseconds, since a will and a
	// reconnect can fall in one millisecond.
	StatusNanos int64 `json:"statusNanos,omitempty"`
	// Open lists the alerts that are raised and not yet cleared, sorted.
	Open []Kind `json:"open,omitempty"`
}

// Load reads the state of one collar. An unknown one has the zero State.
func Load(ctx context.Context, store handlers.Store, deviceID string) (State, error) {
	e, err := handlers.Load[State](ctx, store, name, deviceID)
	return e.State, err
}

// Collars reads every collar, in the order of their ids.
func Collars(ctx context.Context, store handlers.Store) iter.Seq2[handlers.Entity[State], error] {
	return handlers.Entities[State](ctx, store, name)
}

// set records whether a condition holds, and returns the change, or "" for none.
func (s *State) set(kind Kind, holds bool) Change {
	i, open := slices.BinarySearch(s.Open, kind)
	switch {
	case holds == open:
		return ""
	case holds:
		s.Open = slices.Insert(s.Open, i, kind)
		return Raised
	default:
		s.Open = slices.Delete(s.Open, i, i+1)
		return Cleared
	}
}
