package vitals

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// Options are the thresholds. A zero field has the default that its comment names.
type Options struct {
	// FeverC is the temperature above which a pet has a fever. Default: 39.5.
	FeverC float64
	// LowC is the temperature below which it is too cold. Default: 37.
	LowC float64
	// RestingBelow is the activity below which it is at rest. Default: 5.
	RestingBelow float64
	// InactiveAfter is how long it may rest, by its readings' times. Default: 30 minutes.
	InactiveAfter time.Duration
	// MaxAhead is how far in the future a message may be dated. Until its time
	// comes, such a message makes the collar's true ones look old. Default: 5 minutes.
	MaxAhead time.Duration
	// Channel is where alerts go. Default: "alerts".
	Channel string
	// OnReading hears what became of each reading that did not fail, once that
	// is stored and its alerts are confirmed. It is called concurrently.
	OnReading func(ctx context.Context, r Reading, outcome Outcome)
}

// An Outcome is what became of a reading.
type Outcome string

// The outcomes.
const (
	// Accepted means that it is now the collar's latest.
	Accepted Outcome = "accepted"
	// Duplicate means that its id was known.
	Duplicate Outcome = "duplicate"
	// Stale means that it is older than the collar's latest.
	Stale Outcome = "stale"
)

func (o Options) withDefaults() (Options, error) {
	o.FeverC = cmp.Or(o.FeverC, 39.5)
	o.LowC = cmp.Or(o.LowC, 37)
	o.RestingBelow = cmp.Or(o.RestingBelow, 5)
	o.InactiveAfter = cmp.Or(o.InactiveAfter, 30*time.Minute)
	o.MaxAhead = cmp.Or(o.MaxAhead, 5*time.Minute)
	o.Channel = cmp.Or(o.Channel, "alerts")
	// Both are written so that NaN fails.
	if ordered := minTempC < o.LowC && o.LowC < o.FeverC && o.FeverC < maxTempC; !ordered {
		return o, fmt.Errorf("vitals: the low threshold (%g) must lie below the fever threshold (%g), and both be in Celsius", o.LowC, o.FeverC)
	}
	if positive := o.RestingBelow > 0 && o.InactiveAfter > 0 && o.MaxAhead > 0; !positive {
		return o, errors.New("vitals: the resting level, the time of inactivity and the time ahead must be above 0")
	}
	return o, nil
}
