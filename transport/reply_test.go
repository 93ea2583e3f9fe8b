package transport_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/dispatch"
)

func TestAReplyThatArrivesIsNotLoggedAsDropped(t *testing.T) {
	simulate(t, func(r *rig) {
		b, d := r.open("", "", ""), dispatch.New()
		dispatch.Respond(d, texts, texts, func(context.Context, *dispatch.Message[string]) (string, error) { return "", nil })
		_, err := b.Subscribe(r.Context(), "s", d)
		r.must(err)
		_, err = broker.Request(r.Context(), b, "c", texts.New(""), texts)
		r.must(err)
		synctest.Wait()
		if n := r.logged("dropped"); n > 0 {
			r.Errorf("%d drops were logged", n)
		}
	})
}
