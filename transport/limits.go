package transport

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/transport/internal/limits"
)

// check refuses what would be refused by some broker, perhaps with its neighbours.
func (c *channel) check(e *envelope.Envelope) error {
	err := limits.Check(e)
	if limit := cmp.Or(c.MaxBytes, limits.MaxBody); err == nil && len(e.Body) > limit {
		err = fmt.Errorf("the body is %d bytes and the channel's max_bytes is %d", len(e.Body), limit)
	}
	if err == nil && !c.Existing {
		err = envelope.CheckTopic(e.Topic)
	}
	if err != nil {
		return because(ErrInvalid, err)
	}
	return nil
}

// clip makes text valid UTF-8 of at most limit bytes.
func clip(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "?")
}
