package dispatch_test

import (
	"context"
	"testing"
	"time"

	"github.com/switchyard/switchyard/dispatch"
)

func TestAHandlersContextEndsAtTheTimeoutHoweverItIsWatched(t *testing.T) {
	simulate(t, "timeout: 2s", func(r *rig) {
		dispatch.Handle(r.Dispatcher, jobs, func(ctx context.Context, m *job) error {
			start := time.Now()
			switch m.Body {
			case "polled":
				for ctx.Err() == nil {
					time.Sleep(time.Second)
				}
			case "awaited":
				<-ctx.Done()
			case "derived":
				child, cancel := context.WithCancel(ctx)
				defer cancel()
				<-child.Done()
			}
			r.note("%s after %s: %v", m.Body, time.Since(start), context.Cause(ctx))
			return nil
		})
		r.subscribe("work")
		for _, way := range []string{"polled", "awaited", "derived"} {
			r.publish(jobs, way)
			time.Sleep(time.Minute)
		}
		r.expect("polled after 2s: context deadline exceeded", "awaited after 2s: context deadline exceeded", "derived after 2s: context deadline exceeded")
	})
}

func TestAHandlersContextEndsWhenItReturns(t *testing.T) {
	simulate(t, "", func(r *rig) {
		dispatch.Handle(r.Dispatcher, jobs, func(ctx context.Context, m *job) error {
			if m.Body == "early" {
				ctx.Done()
			}
			time.AfterFunc(time.Second, func() { r.note("%s: %v", m.Body, ctx.Err()) })
			return nil
		})
		r.subscribe("work")
		r.publish(jobs, "early")
		time.Sleep(time.Minute)
		r.publish(jobs, "late")
		r.expect("early: context canceled", "late: context canceled")
	})
}
