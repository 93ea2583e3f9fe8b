package transport

import (
	"context"
	"errors"
	"fmt"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/internal/seam"
)

// outputs is the receipts of a handler's outputs, one for each run of a channel.
type outputs struct {
	receipts []*Receipt
	err      error
}

func (d *delivery) prepare(ctx context.Context, all []envelope.Output) *outputs {
	o := &outputs{}
	for len(all) > 0 && o.err == nil {
		name := all[0].Channel
		var messages []envelope.Envelope
		for len(all) > 0 && all[0].Channel == name {
			messages, all = append(messages, all[0].Envelope), all[1:]
		}
		c, err := d.session.sub.yard.channel(name)
		if err != nil {
			o.err = fmt.Errorf("emitting: %w", err)
			break
		}
		r := c.prepare(ctx, messages)
		o.receipts, o.err = append(o.receipts, r), r.report(nil)
	}
	return o
}

func (d *delivery) Check(all []envelope.Output) error {
	for _, o := range all {
		c, err := d.session.sub.yard.channel(o.Channel)
		if err == nil {
			stamp(&o.Envelope)
			err = c.encode(&o.Envelope)
		}
		if err != nil {
			return fmt.Errorf("emitting on channel %q: %w", o.Channel, err)
		}
	}
	return nil
}

func (d *delivery) Send(ctx context.Context, all []envelope.Output) seam.Pending {
	o := d.prepare(ctx, all)
	for _, r := range o.receipts {
		if o.err == nil {
			r.outbox.enqueue(r.entries)
			continue
		}
		for i := range r.entries {
			r.entries[i].err = o.err
		}
		if r.end != nil {
			r.end(o.err)
		}
	}
	return o
}

func (o *outputs) Wait(ctx context.Context) error {
	if o.err != nil {
		return o.err
	}
	var errs []error
	for _, r := range o.receipts {
		errs = append(errs, r.conclude(ctx))
	}
	return errors.Join(errs...)
}
