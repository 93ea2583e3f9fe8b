package inference

import (
	"strings"
	"time"
)

const (
	// maxAhead allows for a bus's clock that runs fast.
	maxAhead = 10 * time.Minute
	// maxBehind lets a report be late, but not by the 1,024 weeks of a GPS week rollover.
	maxBehind = 1000 * 7 * 24 * time.Hour
)

// reportedTime reads a time-reported, and says whether a report that arrived at received can have it.
func reportedTime(text string, zone *time.Location, received time.Time) (t time.Time, possible bool) {
	text = strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	for _, suffix := range []string{"Z07:00", "Z07", "Z0700", ""} {
		if t, err := time.ParseInLocation("2006-01-02T15:04:05"+suffix, text, zone); err == nil {
			return t.UTC(), t.Sub(received) <= maxAhead && received.Sub(t) <= maxBehind
		}
	}
	return time.Time{}, false
}
