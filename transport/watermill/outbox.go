package watermill

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/internal/ids"
	"github.com/switchyard/switchyard/internal/metadata"
	"github.com/switchyard/switchyard/internal/telemetry"
	"github.com/switchyard/switchyard/transport/internal/limits"
)

// Publish writes messages through publisher, in the form that a channel whose
// address is topic reads. It needs no broker, so the publisher can be one that
// watermill-sql has made of the caller's transaction: the messages then commit
// or roll back with it, and a bridge carries them on.
//
// Each gets an id and a time if it has none, and the trace of ctx. If any could
// never be sent on a channel with the default limits, none is written, so the
// mistake shows while the transaction can still be rolled back.
func Publish(ctx context.Context, publisher message.Publisher, topic string, messages ...envelope.Envelope) error {
	all := make([]*message.Message, len(messages))
	for i, e := range messages {
		if e.ID == "" {
			e.ID = ids.New()
		}
		if e.Time.IsZero() {
			e.Time = time.Now()
		}
		telemetry.Inject(ctx, &e)
		err := cmp.Or(limits.Check(&e), envelope.CheckTopic(e.Topic))
		if len(e.Body) > limits.MaxBody {
			err = fmt.Errorf("the body is %d bytes and the limit is %d", len(e.Body), limits.MaxBody)
		}
		if err != nil {
			return fmt.Errorf("publishing to the Watermill topic %q: message %d of %d is invalid: %w", topic, i+1, len(messages), err)
		}
		all[i] = newMessage(ctx, metadata.Mapping{ShortUUID: true}, e)
	}
	for batch := range slices.Chunk(all, maxBatch) {
		if err := publisher.Publish(topic, batch...); err != nil {
			return fmt.Errorf("publishing to the Watermill topic %q: %w", topic, err)
		}
	}
	return nil
}
