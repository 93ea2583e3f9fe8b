package nats

import (
	"fmt"
	"net/url"
	"strings"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"github.com/switchyard/switchyard/transport/driver"
)

const (
	headerID          = "Switchyard-Id"
	headerType        = "Switchyard-Type"
	headerCorrelation = "Switchyard-Correlation-Id"
	headerCausation   = "Switchyard-Causation-Id"
	headerReplyTo     = "Switchyard-Reply-To"
	headerDeadline    = "Switchyard-Deadline"
	headerTime        = "Switchyard-Time"
	headerContentType = "Content-Type"
	// These two hold, as an escaped name=value, a field or a header that NATS
	// would alter or act on. All others travel as they are, for any client to read.
	wrappedField  = "Switchyard-Field"
	wrappedHeader = "Switchyard-Header"

	headerStatus = "Status" // where the client puts the code of a server's notice
	maxHeaders   = 1<<16 - 1
)

// headroom is the part of a size limit that is kept free on a channel, so that
// a message still fits when its failure has been written into its headers.
func headroom(limit int) int { return min(16<<10, limit/4) }

// repeated is the [driver.Native] of a message with headers of several values.
type repeated natsgo.Header

func (repeated) Driver() string { return name }

// An encoder writes envelopes as headers, reusing its memory for each.
type encoder struct {
	header natsgo.Header
	values []string
	size   int // of the headers on the wire
}

func (e *encoder) encode(m *driver.Message) {
	if e.header == nil {
		e.header = natsgo.Header{}
	}
	clear(e.header)
	e.values, e.size = e.values[:0], len("NATS/1.0\r\n\r\n")
	e.field(headerID, m.ID)
	e.field(headerType, m.Type)
	e.field(headerCorrelation, m.CorrelationID)
	e.field(headerCausation, m.CausationID)
	e.field(headerReplyTo, m.ReplyTo)
	e.field(headerContentType, m.ContentType)
	e.time(headerDeadline, m.Deadline)
	e.time(headerTime, m.Time)
	several, _ := m.Native.(repeated)
	for key, value := range m.Headers {
		switch {
		case !plainName(key) || !plainValue(value):
			e.add(wrappedHeader, wrap(key, value))
		case several[key] != nil && joinValues(several[key]) == value:
			for _, v := range several[key] {
				e.add(key, v)
			}
		default:
			e.add(key, value)
		}
	}
}

func (e *encoder) field(key, value string) {
	if !plainValue(value) {
		e.add(wrappedField, wrap(key, value))
	} else if value != "" {
		e.add(key, value)
	}
}

func (e *encoder) time(key string, t time.Time) {
	if !t.IsZero() {
		e.add(key, t.UTC().Format(time.RFC3339Nano))
	}
}

func (e *encoder) add(key, value string) {
	e.size += len(key) + len(value) + len(": \r\n")
	if old, ok := e.header[key]; ok {
		e.header[key] = append(old, value)
		return
	}
	n := len(e.values)
	e.values = append(e.values, value)
	e.header[key] = e.values[n : n+1 : n+1]
}

// fits refuses a message that the server would, since it ends the connection over some.
func (e *encoder) fits(body []byte, maxPayload, spare int) error {
	if limit := maxHeaders - spare; e.size > limit {
		return fmt.Errorf("the headers take %d bytes and the limit on NATS is %d; move the bulk into the body", e.size, limit)
	}
	if size, limit := e.size+len(body), maxPayload-spare; size > limit {
		return fmt.Errorf("body and headers take %d bytes and the limit is %d; raise max_payload on the server and in the transport's nats: block", size, limit)
	}
	return nil
}

func plainName(key string) bool {
	switch key {
	case "", headerStatus, headerID, headerType, headerCorrelation, headerCausation, headerReplyTo,
		headerDeadline, headerTime, headerContentType, wrappedField, wrappedHeader:
		return false
	}
	for _, c := range []byte(key) {
		if !alphanumeric(c) && strings.IndexByte("-_.!#$%&'*+^`|~", c) < 0 {
			return false
		}
	}
	return !serverHeader(key) && plainValue(key)
}

// plainValue also rules out the names of the server's headers, which it finds by searching the text.
func plainValue(value string) bool {
	for i := range len(value) {
		if c := value[i]; c < ' ' || c == 0x7f || c == ' ' && (i == 0 || i == len(value)-1) {
			return false
		}
	}
	return !strings.Contains(value, "Nats-")
}

func serverHeader(key string) bool { return len(key) >= 5 && strings.EqualFold(key[:5], "Nats-") }

func joinValues(values []string) string { return strings.Join(values, ", ") }

func wrap(key, value string) string {
	return strings.ReplaceAll(url.Values{key: {value}}.Encode(), "Nats-", "Nats%2D")
}

func unwrap(text string) (key, value string, ok bool) {
	key, value, ok = strings.Cut(text, "=")
	key, keyErr := url.QueryUnescape(key)
	value, valueErr := url.QueryUnescape(value)
	return key, value, ok && keyErr == nil && valueErr == nil
}

// decode reads all of a message but its topic. What claims to be a field and
// cannot be read as one is kept as a header.
func decode(msg *natsgo.Msg) driver.Message {
	var m driver.Message
	m.Body = msg.Data
	for key, values := range msg.Header {
		switch {
		case key == wrappedField || key == wrappedHeader:
			for _, text := range values {
				if k, v, ok := unwrap(text); !ok {
					setHeader(&m, key, text)
				} else if key == wrappedHeader || !setField(&m, k, v) {
					setHeader(&m, k, v)
				}
			}
		case serverHeader(key), setField(&m, key, values[0]):
		default:
			setHeader(&m, key, joinValues(values))
			if len(values) > 1 {
				m.Native = repeated(msg.Header)
			}
		}
	}
	if m.ID == "" {
		m.ID = msg.Header.Get(natsgo.MsgIdHdr)
	}
	return m
}

func setHeader(m *driver.Message, key, value string) {
	if m.Headers == nil {
		m.Headers = map[string]string{}
	}
	m.Headers[key] = value
}

func setField(m *driver.Message, key, value string) bool {
	var err error
	switch key {
	case headerID:
		m.ID = value
	case headerType:
		m.Type = value
	case headerCorrelation:
		m.CorrelationID = value
	case headerCausation:
		m.CausationID = value
	case headerReplyTo:
		m.ReplyTo = value
	case headerContentType:
		m.ContentType = value
	case headerDeadline:
		m.Deadline, err = time.Parse(time.RFC3339Nano, value)
	case headerTime:
		m.Time, err = time.Parse(time.RFC3339Nano, value)
	default:
		return false
	}
	return err == nil
}
