// Package ids makes message ids.
package ids

import (
	"encoding/binary"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/google/uuid"
)

// New returns a fresh UUIDv7, with the fraction of the millisecond in its first
// free bits. uuid.NewV7 would take a lock, an allocation and a system call more.
// The runtime's generator is ChaCha8, which the system seeds.
func New() string {
	now := time.Now()
	fraction := uint64(now.Nanosecond()%1e6) << 12 / 1e6
	var id uuid.UUID
	binary.BigEndian.PutUint64(id[:8], uint64(now.UnixMilli())<<16|7<<12|fraction)
	binary.BigEndian.PutUint64(id[8:], 1<<63|rand.Uint64()>>2)
	return id.String()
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
