package handlers

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/switchyard/switchyard/envelope"
)

// This file is the stored format. Each part of it has a fixture in testdata.

const formatVersion = 1

func claimSpace(name string) string  { return "claim/" + name }
func doneSpace(name string) string   { return "done/" + name }
func entitySpace(name string) string { return "entity/" + name }

func segmentKey(name, entity string, first uint64) Key {
	return Key{Space: "events/" + name, ID: entity + "/" + strconv.FormatUint(first, 10)}
}

// A mark says that a message is done, or else claimed.
type mark struct {
	Done bool `json:"done"`
}

var doneMark = []byte(`{"v":1,"done":true}`)

func newClaim() []byte { return []byte(`{"v":1,"claim":"` + rand.Text() + `"}`) }

func (g *guard) isDone(entry Entry) (bool, error) {
	if entry.Value == nil || bytes.Equal(entry.Value, doneMark) {
		return entry.Value != nil, nil
	}
	var m mark
	if err := decodeStored(entry.Value, &m); err != nil {
		return false, fmt.Errorf("handler %q: reading whether the message is done: %w", g.name, err)
	}
	return m.Done, nil
}

// The kinds of record.
const (
	kindStateful     = "stateful"
	kindEventSourced = "event-sourced"
)

// A record is all that one compare-and-set commits for an entity.
type record struct {
	V    int    `json:"v"`
	Kind string `json:"kind"`
	// Commits counts the messages applied, so no two records of an entity are equal.
	Commits uint64 `json:"commits"`
	// State is the whole state, or the snapshot that Events follow.
	State json.RawMessage `json:"state,omitempty"`
	// Position counts the events in the snapshot, made under that Aggregate.Shape.
	Position uint64            `json:"position,omitempty"`
	Shape    int               `json:"shape,omitempty"`
	Events   []json.RawMessage `json:"events,omitempty"`
	Last     commit            `json:"last"`
}

// A commit is the latest message that a record took in.
type commit struct {
	Scope string `json:"scope"`
	// Until is when it stops being done, in Unix milliseconds.
	Until   int64          `json:"until"`
	Pending []storedOutput `json:"pending,omitempty"`
}

// A segment is a run of events that has left its record.
type segment struct {
	V      int               `json:"v"`
	Events []json.RawMessage `json:"events"`
}

func decodeRecord(value []byte, kind, name, entity string) (record, error) {
	r := record{V: formatVersion, Kind: kind}
	if value == nil {
		return r, nil
	}
	if err := decodeStored(value, &r); err != nil {
		return r, entityError(name, entity, err)
	}
	if r.Kind != kind {
		return r, entityError(name, entity, fmt.Errorf("its record is %.20s, not %s; give each kind of handler a name of its own", r.Kind, kind))
	}
	return r, nil
}

// decodeStored checks the version first, as another may have other fields.
func decodeStored[V any](value []byte, into *V) error {
	if !bytes.HasPrefix(value, []byte(`{"v":1,`)) {
		var head struct{ V int }
		if err := json.Unmarshal(value, &head); err != nil || head.V == 0 {
			return fmt.Errorf("the stored value %.40q is not one of Switchyard's; give the store a prefix or bucket of its own", value)
		}
		if head.V != formatVersion {
			return fmt.Errorf("the stored value has format %d and this program reads format %d; upgrade Switchyard", head.V, formatVersion)
		}
	}
	if err := json.Unmarshal(value, into); err != nil {
		return fmt.Errorf("the stored value is damaged: %w", err)
	}
	return nil
}

func entityError(name, entity string, err error) error {
	return fmt.Errorf("handler %q, entity %.100q: %w", name, entity, err)
}

type storedOutput struct {
	Channel       string            `json:"channel"`
	ID            string            `json:"id"`
	Type          string            `json:"type,omitempty"`
	Topic         string            `json:"topic,omitempty"`
	CorrelationID string            `json:"correlationId,omitempty"`
	CausationID   string            `json:"causationId,omitempty"`
	ReplyTo       string            `json:"replyTo,omitempty"`
	Deadline      time.Time         `json:"deadline,omitzero"`
	Time          time.Time         `json:"time,omitzero"`
	ContentType   string            `json:"contentType,omitempty"`
	Headers       map[string]string `json:"headers,omitempty"`
	Body          text              `json:"body,omitempty"`
}

func storeOutputs(outputs []envelope.Output) []storedOutput {
	stored := make([]storedOutput, len(outputs))
	for i, o := range outputs {
		e := o.Envelope
		stored[i] = storedOutput{
			Channel: o.Channel, ID: e.ID, Type: e.Type, Topic: e.Topic,
			CorrelationID: e.CorrelationID, CausationID: e.CausationID, ReplyTo: e.ReplyTo,
			Deadline: e.Deadline, Time: e.Time, ContentType: e.ContentType,
			Headers: e.Headers, Body: text(e.Body),
		}
	}
	return stored
}

func restoreOutputs(stored []storedOutput) []envelope.Output {
	outputs := make([]envelope.Output, len(stored))
	for i, s := range stored {
		outputs[i] = envelope.Output{Channel: s.Channel, Envelope: envelope.Envelope{
			ID: s.ID, Type: s.Type, Topic: s.Topic,
			CorrelationID: s.CorrelationID, CausationID: s.CausationID, ReplyTo: s.ReplyTo,
			Deadline: s.Deadline, Time: s.Time, ContentType: s.ContentType,
			Headers: s.Headers, Body: []byte(s.Body),
		}}
	}
	return outputs
}

// text is a JSON string, or {"base64": ...} for bytes that a JSON string would change.
type text string

type binaryText struct {
	Base64 []byte `json:"base64"`
}

func (t text) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(t)) {
		return json.Marshal(string(t))
	}
	return json.Marshal(binaryText{[]byte(t)})
}

func (t *text) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*string)(t))
	}
	var b binaryText
	err := json.Unmarshal(data, &b)
	*t = text(b.Base64)
	return err
}
