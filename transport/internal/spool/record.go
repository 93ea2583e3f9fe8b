package spool

import (
	"bytes"
	"encoding/json"
	"time"

	"github.com/switchyard/switchyard/envelope"
)

// A Record is a spooled message.
type Record struct {
	Seq      uint64
	Envelope envelope.Envelope
	// Refusal is why the broker turned it down, if it did.
	Refusal string
}

// stored is a record's value in the file.
type stored struct {
	ID            string            `json:"id"`
	Type          string            `json:"type,omitempty"`
	Topic         string            `json:"topic,omitempty"`
	CorrelationID string            `json:"correlation_id,omitempty"`
	CausationID   string            `json:"causation_id,omitempty"`
	ReplyTo       string            `json:"reply_to,omitempty"`
	Deadline      time.Time         `json:"deadline,omitzero"`
	Time          time.Time         `json:"time,omitzero"`
	ContentType   string            `json:"content_type,omitempty"`
	Headers       map[string]string `json:"headers,omitempty"`
	Body          []byte            `json:"body,omitempty"`
	Refusal       string            `json:"refusal,omitempty"`
}

func (r *Record) marshal() ([]byte, error) {
	e := &r.Envelope
	return json.Marshal(stored{
		e.ID, e.Type, e.Topic, e.CorrelationID, e.CausationID, e.ReplyTo, e.Deadline, e.Time, e.ContentType, e.Headers, e.Body, r.Refusal,
	})
}

// unmarshal gives a damaged value as the body of a refused record, so that it
// is kept for an operator and does not block those behind it.
func unmarshal(seq uint64, value []byte) Record {
	var s stored
	if err := json.Unmarshal(value, &s); err != nil {
		s = stored{Body: bytes.Clone(value), Refusal: "the spool's record is damaged: " + err.Error()}
	}
	return Record{Seq: seq, Refusal: s.Refusal, Envelope: envelope.Envelope{
		ID: s.ID, Type: s.Type, Topic: s.Topic, CorrelationID: s.CorrelationID, CausationID: s.CausationID, ReplyTo: s.ReplyTo,
		Deadline: s.Deadline, Time: s.Time, ContentType: s.ContentType, Headers: s.Headers, Body: s.Body,
	}}
}
