package handlers

import (
	"strconv"

	"github.com/switchyard/switchyard/dispatch"
	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/internal/ids"
)

// collect runs f and takes away what it emitted. What was emitted earlier stays.
//
// An id that came from an output's place among all of d's is derived anew from
// its place among this handler's. The former shifts when another handler of the
// same message is skipped as done, and would then repeat one of that handler's ids.
func (g *guard) collect(d *dispatch.Delivery, f func() error) ([]envelope.Output, error) {
	earlier, _ := dispatch.TakeOutputs(d) // checked below with the rest
	emit(d, earlier)
	err := f()
	all, unsendable := dispatch.TakeOutputs(d)
	emit(d, earlier)
	if err != nil {
		return nil, err
	}
	own := all[min(len(earlier), len(all)):]
	for i := range own {
		if e := &own[i].Envelope; e.ID == ids.Output(d.Subscription, d.Type, d.CorrelationID, d.ID, len(earlier)+i) {
			e.ID = ids.Derive("output", g.name, d.Subscription, d.Type, d.CorrelationID, d.ID, strconv.Itoa(i))
		}
	}
	return own, unsendable
}

func emit(d *dispatch.Delivery, outputs []envelope.Output) {
	for _, o := range outputs {
		d.Emit(o.Channel, o.Envelope)
	}
}
