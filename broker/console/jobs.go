package console

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/switchyard/switchyard/transport"
)

// An order asks to replay or drop one message, one group or all.
type order struct {
	Subscription string `json:"subscription"`
	Key          string `json:"key"`
	Group        string `json:"group"`
	All          bool   `json:"all"`
	Search       string `json:"search"`
	// Count and Newest hold the order to what the operator saw and confirmed.
	Count  int       `json:"count"`
	Newest time.Time `json:"newest"`

	Body []byte  `json:"body_base64"`
	Rate float64 `json:"rate"`
}

func (o *order) check(action string) error {
	one, group := o.Key != "", o.Group != ""
	if one {
		o.Count = 1
	}
	switch {
	case one && group || o.All == (one || group):
		return badRequest("Give exactly one of key, group and all.")
	case o.Count < 1:
		return badRequest("Give count, the most messages to %s.", action)
	case o.Group == otherGroup:
		return badRequest("These messages have different errors. Search for the ones to %s.", action)
	case o.Body != nil && (!one || action != "replay"):
		return badRequest("A corrected body goes with the replay of one message.")
	case len(o.Body) > maxBody:
		return errLargeBody
	case o.Rate < 0:
		return badRequest("The rate is negative. Use 0 for no limit.")
	}
	return nil
}

func (o *order) selection() transport.Selection {
	search := searchText(o.Search)
	return transport.Selection{Limit: o.Count, Match: func(p transport.Parked) bool {
		return (o.Key == "" || keyOf(p) == o.Key) && (o.Group == "" || groupOf(p) == o.Group) &&
			(o.Newest.IsZero() || !writable(p.ParkedAt).After(o.Newest)) && mentions(p, search)
	}}
}

// A job is an order being carried out. It goes on when its page is closed.
type job struct {
	jobStatus // under the lock of lots
	cancel    context.CancelFunc
	done      chan struct{}
}

type jobStatus struct {
	Action  string    `json:"action"`
	State   string    `json:"state"` // running, done, stopped or failed
	Count   int       `json:"count"`
	Done    int       `json:"done"`
	Error   string    `json:"error,omitempty"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"`
}

func (c *Console) replay(w http.ResponseWriter, r *http.Request) error {
	return c.order(w, r, "replay")
}
func (c *Console) drop(w http.ResponseWriter, r *http.Request) error { return c.order(w, r, "drop") }

func (c *Console) stop(w http.ResponseWriter, r *http.Request) error {
	return c.onLot(w, r, c.lots.stop)
}

func (c *Console) order(w http.ResponseWriter, r *http.Request, action string) error {
	o, err := decode[order](w, r)
	if err != nil {
		return err
	}
	if err := o.check(action); err != nil {
		return err
	}
	j, err := c.lots.begin(action, o, r.RemoteAddr)
	if err != nil {
		return err
	}
	status := http.StatusAccepted
	if soon(r.Context(), j.done) {
		status = http.StatusOK
	}
	c.lots.mu.Lock()
	now := j.jobStatus
	c.lots.mu.Unlock()
	return answer(w, status, now)
}

func (ls *lots) begin(action string, o order, visitor string) (*job, error) {
	lot, err := ls.broker.Parking(o.Subscription)
	if err != nil {
		return nil, notFound(err)
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if last := ls.jobs[o.Subscription]; last != nil && last.Ended.IsZero() {
		return nil, &refusal{http.StatusConflict, fmt.Sprintf("A %s is under way in this parking lot. Wait for it, or stop it.", last.Action)}
	}
	j := &job{jobStatus: jobStatus{Action: action, State: "running", Count: o.Count, Started: time.Now()}, done: make(chan struct{})}
	j.cancel, err = ls.tasks.start(func(ctx context.Context) {
		defer close(j.done)
		end := ls.run(ctx, lot, j, o)
		ls.logger.Info("console: "+action+" of parked messages", "subscription", o.Subscription, "messages", end.Done,
			"corrected", o.Body != nil, "state", end.State, "error", end.Error, "visitor", visitor)
	})
	if err != nil {
		return nil, err
	}
	ls.jobs[o.Subscription] = j
	return j, nil
}

func (ls *lots) run(ctx context.Context, lot *transport.ParkingLot, j *job, o order) jobStatus {
	defer ls.walking(o.Subscription)()
	which := o.selection()
	which.Progress = func(transport.Parked) {
		ls.mu.Lock()
		defer ls.mu.Unlock()
		j.Done++
	}
	var err error
	if j.Action == "drop" {
		_, err = lot.Drop(ctx, which)
	} else {
		_, err = lot.Replay(ctx, which, transport.ReplayOptions{Body: o.Body, Rate: o.Rate})
	}
	ls.forget(func(r *reading) bool { return r.query.subscription == o.Subscription })
	ls.mu.Lock()
	defer ls.mu.Unlock()
	switch j.Ended = time.Now(); {
	case err == nil:
		j.State = "done"
	case ctx.Err() != nil:
		j.State = "stopped"
	default:
		j.State, j.Error = "failed", redact(err.Error())
	}
	return j.jobStatus
}

func (ls *lots) stop(subscription string) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if j := ls.jobs[subscription]; j != nil {
		j.cancel()
	}
}

// latest returns how a subscription's last job stands, or nil.
func (ls *lots) latest(subscription string) *jobStatus {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if j := ls.jobs[subscription]; j != nil {
		return new(j.jobStatus)
	}
	return nil
}
