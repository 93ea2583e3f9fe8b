package main

import (
	"context"
	"errors"
	"os"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/switchyard/switchyard/dispatch"
	"github.com/switchyard/switchyard/handlers"
	"github.com/switchyard/switchyard/handlers/redisstore"
	"github.com/switchyard/switchyard/internal/chaos"
)

func (a *actor) work(ctx context.Context) {
	options, err := redis.ParseURL(a.StoreURL)
	must(err)
	store, err := redisstore.New(redis.NewClient(options), redisstore.Options{})
	must(err)

	d := dispatch.New()
	d.Use(a.watchLanes())
	dispatch.Handle(d, chaos.Numbers(a.Keys), handlers.Stateful(store, chaos.EffectLedger, a.apply))
	dispatch.Handle(d, chaos.Receipts, handlers.Stateful(store, chaos.ReceiptLedger, record))
	for name := range a.broker.Config().Subscriptions {
		_, err := a.broker.Subscribe(ctx, name, d)
		must(err)
	}
	a.note(chaos.NoteReady)
}

func record(_ context.Context, m *dispatch.Message[int], applied *[]int) error {
	*applied = append(*applied, m.Body)
	return nil
}

func (a *actor) apply(ctx context.Context, m *dispatch.Message[int], applied *[]int) error {
	switch n := m.Body; {
	case n == chaos.Killer && a.Killer:
		os.Exit(137)
	case chaos.Poisoned(n):
		return errors.New("poisoned")
	case chaos.Flaky(n) && m.Attempt == 0:
		return errors.New("flaky")
	case chaos.Receipted(n):
		m.Emit("receipts", chaos.Receipts.New(n))
	}
	return record(ctx, m, applied)
}

func (a *actor) watchLanes() dispatch.Middleware {
	var running sync.Map
	return func(next dispatch.Next) dispatch.Next {
		return func(ctx context.Context, d *dispatch.Delivery) error {
			if _, busy := running.LoadOrStore(d.CorrelationID, true); busy {
				a.note(chaos.NoteOverlap)
			}
			defer running.Delete(d.CorrelationID)
			err := next(ctx, d)
			if err == nil && d.Subscription == "work" {
				a.flowing()
			}
			return err
		}
	}
}
