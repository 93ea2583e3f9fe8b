package handlers

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

func TestMemoryStoreFreesExpiredValues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s MemoryStore
		for i := range 10_000 {
			if err := s.Put(t.Context(), Key{ID: strconv.Itoa(i)}, doneMark, 100*time.Second); err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Second)
		}
		if n := len(s.values); n > 210 {
			t.Errorf("the store holds %d values of which 100 are live", n)
		}
	})
}
