// Package metadata writes an envelope's fields as the string metadata of a
// Watermill message, and reads them back. An outbox stores this form.
package metadata

import (
	"cmp"
	"strings"
	"time"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/internal/ids"
)

const (
	// Prefix starts every key but Watermill's own for the correlation id.
	Prefix = "switchyard-"
	// KeyTopic holds the topic.
	KeyTopic = Prefix + "topic"
	// UUIDLength is the length of an id that every Pub/Sub can store.
	UUIDLength = 36

	keyVersion     = Prefix + "metadata"
	keyID          = Prefix + "id"
	keyCorrelation = "correlation_id"
	// escapedCorrelation holds a header that has the name of that field.
	escapedCorrelation = Prefix + "escaped-" + keyCorrelation

	version = "1"
)

// A Mapping is the rules of one channel. Its zero value is the usual ones.
type Mapping struct {
	// TypeHeader is one more key for the type, where other services look for it.
	TypeHeader string
	// ShortUUID replaces an id of more than UUIDLength bytes by one derived
	// from it, and keeps the real one in the metadata.
	ShortUUID bool
}

func texts(e *envelope.Envelope) map[string]*string {
	return map[string]*string{
		keyCorrelation: &e.CorrelationID, KeyTopic: &e.Topic, Prefix + "type": &e.Type,
		Prefix + "causation-id": &e.CausationID, Prefix + "reply-to": &e.ReplyTo, Prefix + "content-type": &e.ContentType,
	}
}

func times(e *envelope.Envelope) map[string]*time.Time {
	return map[string]*time.Time{Prefix + "time": &e.Time, Prefix + "deadline": &e.Deadline}
}

// Encode returns the UUID and the metadata for e. It writes no empty field.
func (m Mapping) Encode(e envelope.Envelope) (uuid string, metadata map[string]string) {
	metadata = make(map[string]string, len(e.Headers)+6)
	if m.TypeHeader != "" && e.Type != "" {
		metadata[m.TypeHeader] = e.Type
	}
	for name, value := range e.Headers {
		if name == keyCorrelation {
			name = escapedCorrelation
		}
		metadata[name] = value
	}
	for key, text := range texts(&e) {
		if *text != "" {
			metadata[key] = *text
		}
	}
	for key, t := range times(&e) {
		if !t.IsZero() {
			metadata[key] = t.UTC().Format(time.RFC3339Nano)
		}
	}
	metadata[keyVersion] = version
	if m.ShortUUID && len(e.ID) > UUIDLength {
		metadata[keyID] = e.ID
		return ids.Derive(e.ID), metadata
	}
	return e.ID, metadata
}

// Decode returns the envelope of a message, whoever wrote it. A key that is no
// field, or whose value does not suit its field, becomes a header.
func (m Mapping) Decode(uuid string, metadata map[string]string, payload []byte) envelope.Envelope {
	e := envelope.Envelope{ID: uuid, Body: payload}
	textFields, timeFields := texts(&e), times(&e)
	for key, value := range metadata {
		if field := textFields[key]; field != nil {
			*field = value
			continue
		}
		if field := timeFields[key]; field != nil {
			if t, err := time.Parse(time.RFC3339Nano, value); err == nil {
				*field = t
				continue
			}
		}
		switch {
		case key == keyVersion && value == version:
		case key == keyID:
			// A service may have copied this key to a message of its own.
			if ids.Derive(value) == uuid {
				e.ID = value
			}
		default:
			if e.Headers == nil {
				e.Headers = make(map[string]string, len(metadata))
			}
			if key == escapedCorrelation {
				key = keyCorrelation
			}
			e.Headers[key] = value
		}
	}
	if m.TypeHeader != "" {
		e.Type = cmp.Or(e.Type, metadata[m.TypeHeader])
	}
	return e
}

// Reserved reports whether key has a meaning of its own, and so cannot be a TypeHeader.
func Reserved(key string) bool { return key == keyCorrelation || Internal(key) }

// Internal reports whether key is one that only Switchyard writes.
func Internal(key string) bool { return strings.HasPrefix(strings.ToLower(key), Prefix) }
