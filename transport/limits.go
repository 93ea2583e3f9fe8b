package transport

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/switchyard/switchyard/envelope"
)

// These limits hold on every transport, so that a service can change brokers.
const (
	maxField   = 255      // AMQP's limit on names and routing keys
	maxHeaders = 32 << 10 // leaves a retry's own headers room under NATS's 64 KiB
	headerCost = 8        // what each header takes beside its name and value
	maxBody    = 16 << 20 // unless max_bytes or the broker says otherwise

	reservedPrefix = "switchyard-"
)

// check refuses what would be refused by some broker, perhaps with its neighbours.
func (c *channel) check(e *envelope.Envelope) error {
	err := cmp.Or(e.Err(), checkFields(e), checkHeaders(e.Headers))
	if limit := cmp.Or(c.MaxBytes, maxBody); err == nil && len(e.Body) > limit {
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

func checkFields(e *envelope.Envelope) error {
	for _, f := range [...]struct{ name, value string }{
		{"id", e.ID}, {"type", e.Type}, {"topic", e.Topic}, {"correlation id", e.CorrelationID},
		{"causation id", e.CausationID}, {"reply-to", e.ReplyTo}, {"content type", e.ContentType},
	} {
		if len(f.value) > maxField {
			return fmt.Errorf("the %s is %d bytes and the limit is %d", f.name, len(f.value), maxField)
		}
		if !utf8.ValidString(f.value) {
			return fmt.Errorf("the %s is not UTF-8", f.name)
		}
	}
	if e.Time.Year() > 9999 || e.Deadline.Year() > 9999 || e.Time.Year() < 0 || e.Deadline.Year() < 0 {
		return fmt.Errorf("the time %s or the deadline %s is outside the years 0 to 9999", e.Time, e.Deadline)
	}
	return nil
}

func checkHeaders(headers map[string]string) error {
	size := 0
	for name, value := range headers {
		switch size += len(name) + len(value) + headerCost; {
		case name == "" || len(name) > maxField:
			return fmt.Errorf("a header's name is %d bytes and must be 1 to %d", len(name), maxField)
		case size > maxHeaders:
			return fmt.Errorf("the headers are over the limit of %d bytes", maxHeaders)
		case reserved(name):
			return fmt.Errorf("the header %q has a name that starts with the reserved %q", name, reservedPrefix)
		case !utf8.ValidString(name) || !utf8.ValidString(value):
			return fmt.Errorf("the header %q is not UTF-8", name)
		}
	}
	return nil
}

func reserved(header string) bool {
	return len(header) >= len(reservedPrefix) && strings.EqualFold(header[:len(reservedPrefix)], reservedPrefix)
}

// clip makes text valid UTF-8 of at most limit bytes.
func clip(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "?")
}
