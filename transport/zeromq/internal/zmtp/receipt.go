package zmtp

import (
	"errors"
	"sync/atomic"
)

// Why a message was written to no peer.
var (
	ErrNoPeer = errors.New("no connected peer takes the message")
	ErrFull   = errors.New("the queue of every peer that takes the message is full")
)

// A Receipt follows one message through the queues of a [Pub].
type Receipt struct {
	// Report is called once with Seq, and must not block: with nil as soon as
	// the message is written to a peer, or with an error once it cannot be.
	// A peer's successes are all reported before the first failure that it causes.
	Report func(seq uint64, err error)
	Seq    uint64

	holders  atomic.Int32
	reported atomic.Bool
	dropped  atomic.Bool
}

// release is called by each holder when it has written the message or given up.
func (r *Receipt) release(written bool) {
	if written && !r.reported.Swap(true) {
		r.Report(r.Seq, nil)
	}
	if r.holders.Add(-1) > 0 || r.reported.Load() {
		return
	}
	if r.dropped.Load() {
		r.Report(r.Seq, ErrFull)
	} else {
		r.Report(r.Seq, ErrNoPeer)
	}
}
