package ids

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
)

func TestNewIDsAreDistinctUUIDv7ThatSortByTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		last := ""
		for range 1000 {
			time.Sleep(7 * time.Microsecond)
			id := New()
			parsed := uuid.MustParse(id)
			made, ok := Time(id)
			if parsed.Version() != 7 || parsed.Variant() != uuid.RFC4122 || !ok || !made.Equal(Now()) || id <= last || id == New() {
				t.Fatalf("%s, made at %s after %s, reads as %s", id, Now(), last, made)
			}
			last = id
		}
	})
}
