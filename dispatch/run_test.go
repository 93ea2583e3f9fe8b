package dispatch_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/switchyard/switchyard/dispatch"
	"github.com/switchyard/switchyard/envelope"
)

func (r *rig) tracer(name string) dispatch.Middleware {
	return func(next dispatch.Next) dispatch.Next {
		return func(ctx context.Context, d *dispatch.Delivery) error {
			r.note("%s enters %s", d.ID, name)
			err := next(ctx, d)
			r.note("%s leaves %s: %v", d.ID, name, err)
			return err
		}
	}
}

func TestMiddlewareWrapsInOrderAndSeesPanicsAndUnknownTypes(t *testing.T) {
	simulate(t, "", func(r *rig) {
		r.Use(r.tracer("outer"), r.tracer("inner"))
		dispatch.Handle(r.Dispatcher, jobs, func(context.Context, *job) error { panic("boom") })
		r.subscribe("work")
		r.publish(jobs, "a1")
		check(r.broker.Publish(r.Context(), "in", envelope.Envelope{ID: "x", Type: "odd", Topic: "job"}))
		const unknown = `no handler for the type "odd"`
		r.expect("a1 enters outer", "a1 enters inner", "a1 leaves inner: panic: boom", "a1 leaves outer: panic: boom", "a1 parked: panic: boom",
			"x enters outer", "x enters inner", "x leaves inner: "+unknown, "x leaves outer: "+unknown, "x parked: "+unknown)
	})
}

func TestFinallyRunsAfterTheOutputsAndCanStillFailTheMessage(t *testing.T) {
	simulate(t, "", func(r *rig) {
		dispatch.Handle(r.Dispatcher, jobs, func(_ context.Context, m *job) error {
			m.Finally(func(_ context.Context, err error) error {
				r.note("first added sees %v", err)
				return errors.New("ignored")
			})
			m.Finally(func(ctx context.Context, err error) error {
				r.note("last added sees %v, context %v", err, ctx.Err())
				return errors.New("store down")
			})
			m.Emit("out", text("output"))
			return nil
		})
		r.subscribe("work")
		r.publish(jobs, "a1")
		r.expect("output left", "last added sees <nil>, context <nil>", "first added sees store down", "a1 parked: store down")
	})
}

func TestMiddlewareThatRunsAHandlerAgainSendsOnlyTheGoodRunsOutputs(t *testing.T) {
	simulate(t, "", func(r *rig) {
		r.Use(func(next dispatch.Next) dispatch.Next {
			return func(ctx context.Context, d *dispatch.Delivery) error {
				_ = next(ctx, d)
				return next(ctx, d)
			}
		})
		outcomes := []error{errors.New("bad"), nil}
		dispatch.Handle(r.Dispatcher, jobs, func(_ context.Context, m *job) (err error) {
			err, outcomes = outcomes[0], outcomes[1:]
			m.Emit("out", text(map[bool]string{true: "good", false: "bad"}[err == nil]))
			return err
		})
		r.subscribe("work")
		r.publish(jobs, "a1")
		r.expect("good left")
	})
}

func TestAnOutputsIDDependsOnlyOnItsCauseAndPlace(t *testing.T) {
	simulate(t, "", func(r *rig) {
		dispatch.Handle(r.Dispatcher, jobs, func(_ context.Context, m *job) error {
			m.Emit("out", sides.New("x"), sides.New("x"), jobs.New("chosen"))
			outputs, err := dispatch.TakeOutputs(m.Delivery)
			for _, o := range outputs {
				r.note("%s", o.Envelope.ID)
			}
			return err
		})
		r.subscribe("work")
		r.publish(jobs, "a1")
		// Stores downstream remember these, so they must not change between releases.
		r.expect("ac033c51-40ec-5744-ba65-6332de597c89", "befaec8e-da46-5b72-b1fd-98e3a7c7d6ba", "chosen")
	})
}

func TestATimeOutEndsTheContextAndIsNamed(t *testing.T) {
	simulate(t, "timeout: 3s", func(r *rig) {
		dispatch.Handle(r.Dispatcher, jobs, func(ctx context.Context, _ *job) error {
			<-ctx.Done()
			r.note("ended at %s", time.Since(r.began))
			return ctx.Err()
		})
		r.subscribe("work")
		r.publish(jobs, "a1")
		r.expect("ended at 3s", "a1 parked: timed out after 3s: context deadline exceeded")
	})
}

func TestAHandlerThatEndsItsGoroutineFailsAndCostsNoWorker(t *testing.T) {
	simulate(t, "concurrency: 1", func(r *rig) {
		dispatch.Handle(r.Dispatcher, jobs, func(ctx context.Context, m *job) error {
			if m.Body == "a1" {
				runtime.Goexit()
			}
			return r.work(0)(ctx, m)
		})
		r.subscribe("work")
		r.publish(jobs, "a1", "a2")
		r.expect("a1 parked: the handler ended its goroutine without returning", "a2 at 0s")
	})
}

func TestAHeldMessageKeepsItsLaneAndFreesItsWorker(t *testing.T) {
	simulate(t, "concurrency: 1", func(r *rig) {
		dispatch.Handle(r.Dispatcher, jobs, func(_ context.Context, m *job) error {
			if m.Body == "a1" && time.Since(r.began) < time.Minute {
				return dispatch.Hold(errors.New("store down"))
			}
			r.note("%s attempt %d", m.Body, m.Attempt)
			return nil
		})
		r.subscribe("work")
		r.publish(jobs, "a1", "a2", "b1")
		r.expect("b1 attempt 0", "a1 attempt 0", "a2 attempt 0")
	})
}

func TestRegisteringATypeTwicePanics(t *testing.T) {
	d := dispatch.New()
	dispatch.Handle(d, jobs, nil)
	defer func() {
		if recover() == nil {
			t.Error("the second handler was accepted")
		}
	}()
	dispatch.Handle(d, jobs, nil)
}
