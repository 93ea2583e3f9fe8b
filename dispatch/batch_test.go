package dispatch_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/switchyard/switchyard/dispatch"
	"github.com/switchyard/switchyard/envelope"
)

func bodies(batch []*job) (all []string) {
	for _, m := range batch {
		all = append(all, m.Body)
	}
	return all
}

func TestABatchIsWhatPiledUpWithOneMessageOfEachEntity(t *testing.T) {
	simulate(t, "concurrency: 1", func(r *rig) {
		dispatch.HandleBatch(r.Dispatcher, jobs, 3, func(_ context.Context, batch []*job) error {
			r.note("%v at %s", bodies(batch), time.Since(r.began))
			time.Sleep(time.Second)
			return nil
		})
		r.subscribe("work")
		r.publish(jobs, "a1", "b1", "b2", "c1", "d1", "e1")
		r.expect("[a1] at 0s", "[b1 c1 d1] at 1s", "[e1 b2] at 2s")
	})
}

func TestEachMessageOfABatchHasItsOwnOutcomeAndMiddleware(t *testing.T) {
	simulate(t, "concurrency: 1", func(r *rig) {
		r.Use(r.tracer("it"))
		dispatch.HandleBatch(r.Dispatcher, jobs, 10, func(_ context.Context, batch []*job) error {
			r.note("%v", bodies(batch))
			return dispatch.Outcomes{nil, dispatch.Hold(errors.New("later"))}[:len(batch)]
		})
		r.publish(jobs, "a1")
		check(r.broker.Publish(r.Context(), "in", envelope.Envelope{ID: "x", Type: "job", Topic: "job", CorrelationID: "x"}))
		r.publish(jobs, "b1")
		r.subscribe("work")
		r.expect("a1 enters it", "x enters it", "x leaves it: the body is empty", "b1 enters it", "[a1 b1]", "b1 leaves it: later", "a1 leaves it: <nil>",
			"x parked: the body is empty", "b1 enters it", "[b1]", "b1 leaves it: <nil>")
	})
}

func TestABatchFailsWholeOnAPanicOrTheWrongNumberOfOutcomes(t *testing.T) {
	for _, h := range []dispatch.BatchHandler[string]{
		func(context.Context, []*job) error { panic("boom") },
		func(context.Context, []*job) error { return dispatch.Outcomes{nil} },
	} {
		simulate(t, "concurrency: 1", func(r *rig) {
			dispatch.HandleBatch(r.Dispatcher, jobs, 10, h)
			r.publish(jobs, "a1", "b1")
			r.subscribe("work")
			time.Sleep(time.Second)
			if h := r.broker.Health().Subscriptions[2]; h.Parked != 2 {
				r.Errorf("health %+v", h)
			}
		})
	}
}
