// Package amqpwire maps envelopes to AMQP properties and back, for the two
// drivers that speak to RabbitMQ.
package amqpwire

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/switchyard/switchyard/internal/ids"
	"github.com/switchyard/switchyard/transport/driver"
)

// MaxName is the most bytes of a queue, exchange, routing key, property or header name.
const MaxName = 255

// The fields of an envelope that travel as headers. All are strings, because
// watermill-amqp refuses a message with a header of any other type.
const (
	HeaderID          = "_watermill_message_uuid"
	HeaderCorrelation = "correlation_id"
	headerCausation   = "switchyard-causation-id"
	headerTime        = "switchyard-time" // the timestamp property has whole seconds
	headerDeadline    = "switchyard-deadline"

	// escaped goes before the name of an envelope's header that would mean
	// something to the broker or to this driver.
	escaped = "switchyard-escaped-"

	HeaderDeliveries = "x-delivery-count"
	HeaderDeath      = "x-death"
)

// brokers reports whether RabbitMQ writes the header. Sent back, some of these
// make it take a retry for a cycle.
func brokers(name string) bool {
	return strings.HasPrefix(name, "x-") && (name == HeaderDeath || name == HeaderDeliveries || name == "x-acquired-count" ||
		strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-"))
}

// WireName returns the name under which an envelope's header travels.
func WireName(name string) string {
	switch name {
	case HeaderID, HeaderCorrelation, headerCausation, headerTime, headerDeadline, "CC", "BCC":
		return escaped + name
	}
	if brokers(name) || strings.HasPrefix(name, escaped) {
		return escaped + name
	}
	return name
}

// native is what an envelope cannot hold of a message. Most messages need none.
type native struct {
	typed           amqp091.Table // the headers that are not strings
	correlation     string        // the property, where it is not the entity
	contentEncoding string
	appID           string
	priority        uint8
}

func (*native) Driver() string { return "amqp" }

// Decode reads d into m, but for the topic. A reply's correlation_id property
// names its request, as does a request's own.
func Decode(d *amqp091.Delivery, m *driver.Message, reply bool) {
	*m = driver.Message{}
	m.ID, m.Type, m.ReplyTo, m.ContentType, m.Body = d.MessageId, d.Type, d.ReplyTo, d.ContentType, d.Body
	m.Time = impliedTime(d.Timestamp, d.MessageId)
	n := native{contentEncoding: d.ContentEncoding, appID: d.AppId, priority: d.Priority}
	for name, field := range d.Headers {
		if brokers(name) {
			continue
		}
		value, isString := field.(string)
		if !isString {
			value = Text(field)
			if n.typed == nil {
				n.typed = amqp091.Table{}
			}
			n.typed[strings.TrimPrefix(name, escaped)] = field
		}
		if !decodeField(m, name, value) {
			if m.Headers == nil {
				m.Headers = make(map[string]string, len(d.Headers))
			}
			m.Headers[strings.TrimPrefix(name, escaped)] = value
		}
	}
	switch {
	case reply:
		m.CausationID = cmp.Or(d.CorrelationId, m.CausationID)
	case m.ReplyTo == "" && m.CorrelationID == "":
		m.CorrelationID = d.CorrelationId
	case m.ReplyTo != "" || d.CorrelationId != m.CorrelationID:
		n.correlation = d.CorrelationId
	}
	if n.typed != nil || n.correlation != "" || n.contentEncoding != "" || n.appID != "" || n.priority != 0 {
		m.Native = new(n)
	}
}

// decodeField reports whether a header is a field of the envelope, and sets it.
func decodeField(m *driver.Message, name, value string) bool {
	switch name {
	case HeaderID:
		m.ID = cmp.Or(m.ID, value)
		return m.ID == value
	case HeaderCorrelation:
		m.CorrelationID = value
	case headerCausation:
		m.CausationID = value
	case headerTime:
		return decodeTime(&m.Time, value)
	case headerDeadline:
		return decodeTime(&m.Deadline, value)
	default:
		return false
	}
	return true
}

func decodeTime(field *time.Time, value string) bool {
	t, err := time.Parse(time.RFC3339Nano, value)
	if err == nil {
		*field = t
	}
	return err == nil
}

// impliedTime is the time of a message that has no header for it. A UUIDv7 of the
// timestamp's second adds the milliseconds, which spares most messages that header.
func impliedTime(timestamp time.Time, id string) time.Time {
	if made, ok := ids.Time(id); ok && made.Unix() == timestamp.Unix() {
		return made.UTC()
	}
	return timestamp
}

// An Encoder writes the messages of one sender.
type Encoder struct {
	Mode       uint8
	Reply      bool
	TypeHeader string        // one more place for the type, unless it is empty
	MaxHeaders int           // bytes, with the properties
	table      amqp091.Table // reused: amqp091 has written it when Publish returns
	names      []string      // those of table that belong to this message
}

// set writes a header in the type that it came in, unless it has changed, and
// returns its size. A value that the last message had too is not boxed again.
func (e *Encoder) set(onWire, name, value string, n *native) int {
	if original, ok := n.typed[name]; ok && Text(original) == value {
		e.table[onWire] = original
	} else if last, ok := e.table[onWire].(string); !ok || last != value {
		e.table[onWire] = value
	}
	e.names = append(e.names, onWire)
	return 1 + len(onWire) + fieldSize(e.table[onWire])
}

// sweep removes the headers of earlier messages.
func (e *Encoder) sweep() {
	if len(e.table) > len(e.names) {
		own := make(amqp091.Table, len(e.names))
		for _, name := range e.names {
			own[name] = e.table[name]
		}
		e.table = own
	}
}

// Encode returns m's properties, which are good until the next call.
func (e *Encoder) Encode(m *driver.Message) (amqp091.Publishing, error) {
	if e.table == nil {
		e.table = amqp091.Table{}
	}
	n, _ := m.Native.(*native)
	if n == nil {
		n = &native{}
	}
	p := amqp091.Publishing{
		DeliveryMode: e.Mode, Body: m.Body,
		MessageId: m.ID, Type: m.Type, ReplyTo: m.ReplyTo, ContentType: m.ContentType,
	}
	switch {
	case e.Reply:
		p.CorrelationId = cmp.Or(n.correlation, m.CausationID)
		n = &native{} // the rest describes the request
	case m.ReplyTo != "":
		p.CorrelationId = cmp.Or(n.correlation, m.ID)
	case len(m.CorrelationID) <= MaxName: // a longer one has its header
		p.CorrelationId = cmp.Or(n.correlation, m.CorrelationID)
	}
	p.ContentEncoding, p.AppId, p.Priority = n.contentEncoding, n.appID, n.priority
	if len(m.ID) > MaxName && m.ReplyTo == "" {
		p.MessageId = "" // likewise
	}
	if m.Time.Unix() > 0 {
		p.Timestamp = m.Time
	}

	size := 64 + len(p.ContentEncoding) + len(p.AppId)
	for _, property := range [...]struct{ name, value string }{
		{"id", p.MessageId}, {"type", p.Type}, {"reply address", p.ReplyTo}, {"content type", p.ContentType}, {"request's id", p.CorrelationId},
	} {
		if len(property.value) > MaxName {
			return p, TooLong(property.name, property.value)
		}
		size += len(property.value)
	}

	id, causation, made := m.ID, m.CausationID, ""
	if e.Reply && p.MessageId == id && p.CorrelationId == causation {
		id, causation = "", "" // the properties say it, and Watermill reads no replies
	}
	if !m.Time.Equal(impliedTime(p.Timestamp.Truncate(time.Second), p.MessageId)) {
		made = encodeTime(m.Time)
	}
	e.names = e.names[:0]
	if _, taken := m.Headers[e.TypeHeader]; e.TypeHeader != "" && m.Type != "" && !taken {
		size += e.set(e.TypeHeader, e.TypeHeader, m.Type, n)
	}
	for name, value := range m.Headers {
		onWire := WireName(name)
		if len(onWire) > MaxName {
			return p, TooLong("header name", onWire)
		}
		size += e.set(onWire, name, value, n)
	}
	for _, h := range [...]struct{ name, value string }{
		{HeaderID, id}, {HeaderCorrelation, m.CorrelationID}, {headerCausation, causation},
		{headerTime, made}, {headerDeadline, encodeTime(m.Deadline)},
	} {
		if h.value != "" {
			size += e.set(h.name, h.name, h.value, n)
		}
	}
	e.sweep()
	if p.Headers = e.table; size > e.MaxHeaders {
		return p, fmt.Errorf("the headers take %d bytes and RabbitMQ's frame has room for %d; move data to the body", size, e.MaxHeaders)
	}
	return p, nil
}

func encodeTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339Nano)
}

// TooLong is the error for a value of more than [MaxName] bytes.
func TooLong(what, value string) error {
	return fmt.Errorf("the %s %.40q... has %d bytes and AMQP allows %d; shorten it", what, value, len(value), MaxName)
}
