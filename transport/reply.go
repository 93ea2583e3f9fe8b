package transport

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/internal/seam"
	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/internal/limits"
)

// replyAddress is the channel whose topics are reply addresses, on brokers
// that have no reply path of their own.
const replyAddress = "switchyard-replies"

func (y *Yard) openReplies(l *link) {
	l.replyChannel = &driver.Channel{Name: replyAddress, Address: replyAddress, Transient: true, AtMostOnce: !l.caps.Durable, Window: defaultWindow}
	l.replies = y.newOutbox(outboxConfig{
		link: l, log: l.Logger.With("channel", replyAddress), size: defaultWindow, watched: true,
		open: func(ctx context.Context, c *connection, outcomes driver.Outcomes) (driver.Sender, error) {
			if requester, ok := c.Conn.(driver.Requester); ok {
				return requester.Replier(ctx, outcomes)
			}
			return c.Sender(ctx, driver.Target{Channel: l.replyChannel}, outcomes)
		},
	})
}

// reply answers the request d. A reply that cannot be sent is only logged: its
// caller's deadline will pass, and a request is never run again for that.
func (d *delivery) reply(ctx context.Context, e envelope.Envelope) {
	request, l := &d.info.Envelope, d.session.sub.channel.link
	address := func(e *envelope.Envelope) error {
		e.CausationID = d.wireID
		e.CorrelationID = cmp.Or(e.CorrelationID, d.wireCorrelationID)
		e.Topic = request.ReplyTo
		stamp(e)
		return cmp.Or(limits.Check(e), l.frame(e, envelope.FormatEnvelope, !l.caps.Headers))
	}
	err := address(&e)
	if err != nil {
		e = seam.ErrorReply("error", "the reply cannot be sent: "+err.Error())
		err = address(&e)
	}
	if err == nil && !l.caps.Headers {
		err = envelope.CheckTopic(e.Topic)
	}
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		err = l.replies.send(ctx, driver.Message{Envelope: e, Native: d.native})
	}
	if err != nil {
		d.log(slog.LevelWarn, "a reply was not sent", slog.Any("error", err))
	}
}
