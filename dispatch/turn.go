package dispatch

import (
	"errors"
	"time"

	"github.com/switchyard/switchyard/internal/ids"
	"github.com/switchyard/switchyard/internal/seam"
)

// A turn is one call of a handler by a worker: one job, or a batch.
type turn struct {
	sink  *sink
	start time.Time
	runs  []*Delivery

	// Guarded by the dispatcher's mutex. A job becomes nil when a goroutine of
	// its own takes over, and jobs becomes nil when the turn is over.
	jobs  []*job
	token string

	oneJob [1]*job // spare the common case two allocations
	oneRun [1]*Delivery
}

func newTurn(j *job) *turn {
	t := &turn{sink: j.sink, start: time.Now(), oneJob: [1]*job{j}}
	t.jobs, t.runs = t.oneJob[:], t.oneRun[:0]
	return t
}

func (t *turn) run() {
	for _, j := range t.jobs {
		d := j.decoded
		if j.decoded = nil; d == nil {
			d = j.decode()
		}
		d.turn = t
		t.runs = append(t.runs, d)
	}
	if len(t.runs) == 1 {
		t.runs[0].execute()
	} else {
		(&batch{waiting: t.runs}).advance()
	}
	t.conclude()
}

func (t *turn) interrupted() {
	for _, d := range t.runs {
		d.err = errors.New("the handler ended its goroutine without returning")
	}
	t.conclude()
}

// conclude queues the outputs, in the order in which handlers finish. What has
// to wait for a broker or a store then does so without holding the worker.
func (t *turn) conclude() {
	s := t.sink
	for i, d := range t.runs {
		j := d.job
		var sent seam.Pending
		if outputs := d.takeOutputs(); d.err == nil && len(outputs) > 0 {
			sent = j.delivery.Send(d.traced, outputs)
		}
		if sent == nil && d.finally == nil && !j.alone && d.result().Quick() {
			d.settle(nil)
			continue
		}
		s.d.mu.Lock()
		t.jobs[i] = nil
		s.settling++
		s.d.mu.Unlock()
		s.spawn(func() { s.release(j, d.settle(sent)) })
	}
}

// lend returns the token under which requests borrow the turn's lanes.
func (t *turn) lend() string {
	d := t.sink.d
	d.mu.Lock()
	defer d.mu.Unlock()
	if t.token == "" && t.jobs != nil {
		if d.lanes.lenders == nil {
			d.lanes.lenders = map[string][]*job{}
		}
		t.token = ids.New()
		d.lanes.lenders[t.token] = t.jobs
	}
	return t.token
}
