package envelope

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	frameVersion = "1"
	// CloudEvents requires a source and a type; these stand for "none".
	defaultSource = "switchyard"
	untyped       = "switchyard.untyped"

	versionAttribute = "syversion"
	// headersAttribute holds, as JSON text, the headers whose names CloudEvents forbids.
	headersAttribute = "syheaders"
)

// textAttributes are the attributes that are text fields of e.
func textAttributes(e *Envelope) [6]attribute {
	return [...]attribute{
		{"id", &e.ID}, {"type", &e.Type}, {"datacontenttype", &e.ContentType},
		{"correlationid", &e.CorrelationID}, {"causationid", &e.CausationID}, {"replyto", &e.ReplyTo},
	}
}

type attribute struct {
	name  string
	value *string
}

// isExtension reports whether a header can travel as an attribute of its own name.
func isExtension(name string) bool {
	switch name {
	case "", "specversion", "id", "type", "datacontenttype", "correlationid", "causationid", "replyto",
		"time", "deadline", "data", "source", "subject", "dataschema", versionAttribute, headersAttribute:
		return false
	}
	return len(name) <= 20 && !strings.ContainsFunc(name, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9')
	})
}

// checkFrame refuses what JSON would alter, or what could not be read back.
func checkFrame(e *Envelope) error {
	const notText = "%.60q is not UTF-8, which a CloudEvents frame needs; encode it, or put it in the body"
	for _, a := range textAttributes(e) {
		if !utf8.ValidString(*a.value) {
			return fmt.Errorf("the attribute "+notText, a.name)
		}
	}
	for name, value := range e.Headers {
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			return fmt.Errorf("the header "+notText, name)
		}
	}
	for name, t := range map[string]time.Time{"time": e.Time, "deadline": e.Deadline} {
		if year := t.UTC().Year(); year < 0 || year > 9999 {
			return fmt.Errorf("the attribute %q is outside the years 0 to 9999; check its unit", name)
		}
	}
	return nil
}

func marshalCloudEvent(e Envelope) ([]byte, error) {
	if err := checkFrame(&e); err != nil {
		return nil, err
	}
	if e.Type == "" {
		e.Type = untyped
	}
	out := make([]byte, 0, 256+len(e.Body))
	out = append(out, `{"specversion":"1.0"`...)
	add := func(name, value string) {
		text, _ := json.Marshal(value) // a string always encodes
		out = append(append(append(append(out, `,"`...), name...), `":`...), text...)
	}
	add(versionAttribute, frameVersion)
	for _, a := range textAttributes(&e) {
		if *a.value != "" {
			add(a.name, *a.value)
		}
	}
	if !e.Time.IsZero() {
		add("time", e.Time.UTC().Format(time.RFC3339Nano))
	}
	if !e.Deadline.IsZero() {
		add("deadline", e.Deadline.UTC().Format(time.RFC3339Nano))
	}
	source, rest := defaultSource, map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(e.Headers)) {
		switch value := e.Headers[name]; {
		case name == "source" && isURI(value) && value != defaultSource:
			source = value
		case isExtension(name), name == "subject" && value != "", name == "dataschema" && isAbsoluteURI(value):
			add(name, value)
		default:
			rest[name] = value
		}
	}
	add("source", source)
	if len(rest) > 0 {
		text, err := json.Marshal(rest)
		if err != nil {
			return nil, err
		}
		add(headersAttribute, string(text))
	}
	switch {
	case len(e.Body) == 0:
	case embeddable(e.ContentType, e.Body):
		out = append(append(out, `,"data":`...), e.Body...)
	default:
		out = append(base64.StdEncoding.AppendEncode(append(out, `,"data_base64":"`...), e.Body), '"')
	}
	return append(out, '}'), nil
}

func isURI(s string) bool {
	_, err := url.Parse(s)
	return s != "" && err == nil
}

func isAbsoluteURI(s string) bool {
	u, err := url.Parse(s)
	return err == nil && u.IsAbs()
}

// isJSON follows CloudEvents, where no content type means JSON.
func isJSON(contentType string) bool {
	media, _, _ := strings.Cut(contentType, ";")
	media = strings.ToLower(strings.TrimSpace(media))
	return media == "" || strings.HasSuffix(media, "/json") || strings.HasSuffix(media, "+json")
}

// embeddable reports whether body comes back byte for byte as a JSON member.
func embeddable(contentType string, body []byte) bool {
	// CloudEvents' Go SDK refuses a JSON member under other spellings, such as +json.
	if media, _, _ := strings.Cut(contentType, ";"); contentType != "" && media != "application/json" {
		return false
	}
	const shallow = 9000 // encoding/json stops at depth 10,000, and the frame adds one
	return len(bytes.TrimSpace(body)) == len(body) && utf8.Valid(body) && json.Valid(body) &&
		bytes.Count(body, []byte("["))+bytes.Count(body, []byte("{")) < shallow
}

func unmarshalCloudEvent(payload []byte) (Envelope, error) {
	if payload = trimJSON(payload); !json.Valid(payload) || payload[0] != '{' {
		return Envelope{}, errors.New("it is not a JSON object")
	}
	var room [16]member
	list, _ := members(payload, room[:0])
	var data []byte
	attrs := make(map[string]string, len(list))
	for _, m := range list {
		switch name := strings.ToValidUTF8(string(m.name), "\ufffd"); {
		case name == "data":
			data = slices.Clip(m.value)
		case string(m.value) == "null":
			delete(attrs, name)
		default:
			attrs[name] = jsonText(m.value)
		}
	}
	take := func(name string) string {
		defer delete(attrs, name)
		return attrs[name]
	}
	if take("specversion") != "1.0" {
		return Envelope{}, errors.New(`it is no CloudEvent: "specversion" is not "1.0"`)
	}
	if v := take(versionAttribute); v != "" && v != frameVersion {
		return Envelope{}, fmt.Errorf("its frame version is %.20q and this release reads %s", v, frameVersion)
	}
	var e Envelope
	for _, a := range textAttributes(&e) {
		*a.value = take(a.name)
	}
	if e.Type == untyped {
		e.Type = ""
	}
	for name, t := range map[string]*time.Time{"time": &e.Time, "deadline": &e.Deadline} {
		// RFC 3339 allows t and z in lower case, and package time does not.
		if text := strings.ToUpper(take(name)); text != "" && t.UnmarshalText([]byte(text)) != nil {
			return Envelope{}, fmt.Errorf("its %q is not an RFC 3339 time", name)
		}
	}
	if e.Body = data; data != nil && !isJSON(e.ContentType) {
		e.Body = []byte(jsonText(data))
	}
	if text := take("data_base64"); text != "" {
		var err error
		if e.Body, err = base64.StdEncoding.DecodeString(text); err != nil {
			return Envelope{}, errors.New(`its "data_base64" is not base64`)
		}
	}
	if attrs["source"] == defaultSource {
		delete(attrs, "source")
	}
	if text := take(headersAttribute); text != "" && json.Unmarshal([]byte(text), &attrs) != nil {
		return Envelope{}, fmt.Errorf("its %q is not a JSON object of strings", headersAttribute)
	}
	if len(attrs) > 0 {
		e.Headers = attrs
	}
	return e, nil
}

// jsonText returns the value of a JSON string, and any other value as written.
func jsonText(raw json.RawMessage) string {
	// Nearly every attribute is a string with no escape, and a decoder for each is most of a frame's cost.
	if len(raw) >= 2 && raw[0] == '"' && bytes.IndexByte(raw, '\\') < 0 && utf8.Valid(raw) {
		return string(raw[1 : len(raw)-1])
	}
	var s string
	if json.Unmarshal(raw, &s) != nil {
		return string(raw)
	}
	return s
}
