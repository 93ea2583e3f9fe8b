package amqpwire

import (
	"maps"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/transport/driver"
)

// carry passes e through the encoder and back, with the whole seconds of a real timestamp.
func carry(t *testing.T, encoder *Encoder, e envelope.Envelope) (envelope.Envelope, amqp091.Table) {
	t.Helper()
	p, err := encoder.Encode(&driver.Message{Envelope: e})
	if err != nil {
		t.Fatal(err)
	}
	var m driver.Message
	Decode(&amqp091.Delivery{
		Headers: p.Headers, MessageId: p.MessageId, CorrelationId: p.CorrelationId, Timestamp: p.Timestamp.Truncate(time.Second),
	}, &m, encoder.Reply)
	return m.Envelope, p.Headers
}

func TestTheTimeArrivesExactlyAndTakesAHeaderOnlyIfItMust(t *testing.T) {
	const v7 = "01a088b5-4a7b-7000-8000-000000000000"
	made := time.UnixMilli(0x01a088b54a7b)
	for _, c := range []struct {
		id     string
		time   time.Time
		header bool
	}{
		{v7, made, false},
		{v7, made.Add(time.Nanosecond), true},
		{v7, made.Truncate(time.Second), true},
		{v7, made.Add(time.Hour), true},
		{"r-1", made, true},
		{"r-1", made.Truncate(time.Second), false},
		{"r-1", time.Unix(-5, 0), true},
	} {
		got, headers := carry(t, &Encoder{MaxHeaders: 4096}, envelope.Envelope{ID: c.id, Time: c.time})
		if _, sent := headers[headerTime]; !got.Time.Equal(c.time) || sent != c.header {
			t.Errorf("%s at %s arrived at %s, with the headers %v", c.id, c.time, got.Time, headers)
		}
	}
}

func TestNoHeaderOfOneMessageSticksToTheNext(t *testing.T) {
	encoder := &Encoder{MaxHeaders: 4096}
	for _, sent := range []envelope.Envelope{
		{ID: "1", CorrelationID: "c", Headers: map[string]string{"a": "1", "b": "2"}},
		{ID: "2", CausationID: "1", Headers: map[string]string{"a": "1", "z": ""}},
		{ID: "3", Headers: map[string]string{"a": "other"}},
		{ID: "4"},
	} {
		got, _ := carry(t, encoder, sent)
		if !maps.Equal(got.Headers, sent.Headers) || got.CorrelationID != sent.CorrelationID || got.CausationID != sent.CausationID {
			t.Errorf("sent %+v, got %+v", sent, got)
		}
	}
}

func TestAReplyNamesItsRequestWithNoHeaders(t *testing.T) {
	got, headers := carry(t, &Encoder{MaxHeaders: 4096, Reply: true}, envelope.Envelope{ID: "reply", CausationID: "request"})
	if got.ID != "reply" || got.CausationID != "request" || len(headers) > 0 {
		t.Errorf("got %+v with the headers %v", got, headers)
	}
}
