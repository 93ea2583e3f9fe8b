// Package ids makes message ids.
package ids

import (
	"strconv"
	"time"

	"github.com/google/uuid"
)

// New returns a fresh UUIDv7.
func New() string {
	// The only error is a failing crypto/rand, which itself ends the program.
	return uuid.Must(uuid.NewV7()).String()
}

// Now is the default time of a message: whole milliseconds, like that of its id.
func Now() time.Time { return time.Now().Truncate(time.Millisecond) }

// Time returns the millisecond in which id was made, if it is a UUIDv7.
func Time(id string) (time.Time, bool) {
	if len(id) != 36 || id[14] != '7' { // spares other ids the error's allocation
		return time.Time{}, false
	}
	parsed, err := uuid.Parse(id)
	return time.Unix(parsed.Time().UnixTime()), err == nil
}

// namespace is part of the stored format: another value would make the repeat
// of an output unrecognisable across an upgrade.
var namespace = uuid.MustParse("6f0f3a52-8a0e-4d5c-9b7e-53776974636a")

// Derive returns a UUIDv5 that depends on parts alone.
func Derive(parts ...string) string {
	name := make([]byte, 0, 128)
	for _, p := range parts {
		// The length keeps ("ab", "c") apart from ("a", "bc").
		name = strconv.AppendInt(name, int64(len(p)), 10)
		name = append(append(name, ':'), p...)
	}
	return uuid.NewSHA1(namespace, name).String()
}

// Output returns the id of a message's output that has none of its own.
func Output(subscription, messageType, correlationID, id string, place int) string {
	return Derive(subscription, messageType, correlationID, id, strconv.Itoa(place))
}
