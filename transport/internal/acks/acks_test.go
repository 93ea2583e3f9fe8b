package acks

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestCumulativeCoversExactlyWhatHasNoGapBeforeIt(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var tracker Tracker
		const n = 60
		acked := map[uint64]bool{}
		order := make([]uint64, n)
		for i := range order {
			// Mostly in order, as handlers finish.
			order[i] = uint64(i + 1)
			j := max(0, i-random.IntN(1+int(seed%12)))
			order[i], order[j] = order[j], order[i]
		}
		for len(order) > 0 {
			size := min(1+random.IntN(8), len(order))
			batch := slices.Clone(order[:size])
			order = order[size:]
			got := tracker.Ack(batch)
			for _, tag := range batch {
				acked[tag] = true
			}
			gap := uint64(1)
			for acked[gap] {
				gap++
			}
			if want, _ := slices.BinarySearch(batch, gap); got != want || !slices.IsSorted(batch) {
				t.Fatalf("seed %d: %d of %v are cumulative with tag %d unacked, want %d", seed, got, batch, gap, want)
			}
		}
	}
}

func TestOneStuckTagCostsNoMemoryAsOthersPassIt(t *testing.T) {
	var tracker Tracker
	for tag := uint64(2); tag < 100_000; tag++ {
		if tracker.Ack([]uint64{tag}) != 0 {
			t.Fatalf("the ack of %d covers the unacked tag 1", tag)
		}
	}
	if size := cap(tracker.open) + cap(tracker.spare); size > 16 {
		t.Errorf("the tracker keeps room for %d tags", size)
	}
}
