package envelope

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// The names in a RealtimeEnvelope.
const (
	realtimeWrapper = "RealtimeEnvelope"
	realtimeID      = "UUID"
	realtimeTime    = "timeReceived"
)

// maxRealtimeDepth keeps a wrapped body within what common JSON parsers read.
const maxRealtimeDepth = 500

// marshalRealtime writes the exact bytes that OneBusAway's services write,
// both spaces included, and the body's members as they are.
func marshalRealtime(e Envelope) ([]byte, error) {
	body := trimJSON(e.Body)
	if err := checkRealtimeBody(body); err != nil {
		return nil, err
	}
	if e.ID == "" || e.Time.IsZero() {
		return nil, errors.New("the realtime format needs an id and a time")
	}
	id, _ := json.Marshal(e.ID) // a string always encodes
	out := make([]byte, 0, 80+len(id)+len(body))
	out = append(append(out, `{"`+realtimeWrapper+`": {"`+realtimeID+`":`...), id...)
	out = strconv.AppendInt(append(out, `,"`+realtimeTime+`": `...), e.Time.UnixMilli(), 10)
	inner := body[1 : len(body)-1]
	if len(bytes.TrimSpace(inner)) > 0 {
		out = append(out, ',')
	}
	return append(append(out, inner...), "}}"...), nil
}

func checkRealtimeBody(body []byte) error {
	if err := checkObject(body); err != nil {
		return fmt.Errorf("the body %w", err)
	}
	var room [8]member
	list, depth := members(body, room[:0])
	if depth > maxRealtimeDepth {
		return fmt.Errorf("the body is nested %d levels deep, over the limit of %d", depth, maxRealtimeDepth)
	}
	for _, m := range list {
		// Readers differ in letter case and in which of two equal keys wins.
		if m.is(realtimeID) || m.is(realtimeTime) {
			return fmt.Errorf("the body has the top-level member %q, which belongs to the envelope; rename or nest it", m.name)
		}
	}
	return nil
}

// checkObject returns the rest of a sentence about text, unless it is a JSON object.
func checkObject(text []byte) error {
	switch {
	case len(text) == 0:
		return errors.New("is empty")
	case !utf8.Valid(text):
		return errors.New("is not UTF-8 text")
	case !json.Valid(text):
		return fmt.Errorf("is not JSON: %w", json.Unmarshal(text, new(json.RawMessage)))
	case text[0] != '{':
		return errors.New("is not a JSON object")
	}
	return nil
}

func unmarshalRealtime(payload []byte) (Envelope, error) {
	payload = trimJSON(payload)
	if err := checkObject(payload); err != nil {
		return Envelope{}, fmt.Errorf("it %w", err)
	}
	var room [8]member
	list, _ := members(payload, room[:0])
	if len(list) != 1 || string(list[0].name) != realtimeWrapper || list[0].value[0] != '{' {
		return Envelope{}, fmt.Errorf("it is not an object that holds the object %q and nothing else", realtimeWrapper)
	}
	inner := list[0].value
	list, _ = members(inner, room[:0])
	var id, received []byte
	body := append(make([]byte, 0, len(inner)), '{')
	for _, m := range list {
		switch {
		case m.is(realtimeID) && id == nil:
			id = m.value
		case m.is(realtimeTime) && received == nil:
			received = m.value
		case m.is(realtimeID), m.is(realtimeTime):
			return Envelope{}, fmt.Errorf("it has %q twice, so the body may have forged it", m.name)
		case len(body) == 1:
			body = append(body, m.text...)
		default:
			body = append(append(body, ','), m.text...)
		}
	}
	e := Envelope{ContentType: "application/json", Body: append(body, '}')}
	if json.Unmarshal(id, &e.ID) != nil || e.ID == "" {
		return Envelope{}, fmt.Errorf("its %q is missing, empty or not a string", realtimeID)
	}
	millis, err := strconv.ParseInt(string(received), 10, 64)
	if err != nil {
		return Envelope{}, fmt.Errorf("its %q is missing or not a whole number of milliseconds", realtimeTime)
	}
	e.Time = time.UnixMilli(millis).UTC()
	return e, nil
}

// A member is one name and value of a JSON object. text is all that stands
// between its commas, blank space included.
type member struct{ name, value, text []byte }

func (m member) is(name string) bool {
	// Going through upper case also folds the dotless and the dotted I, as Java does.
	n := utf8.RuneCount(m.name)
	return n == len(name) && strings.EqualFold(strings.ToLower(strings.ToUpper(string(m.name))), name)
}

// members appends the members of a valid JSON object to list, and returns its
// depth. encoding/json would lose their order, repeats and spacing.
func members(object []byte, list []member) (_ []member, deepest int) {
	depth, start, colon := 0, 1, 0
	for i := 0; i < len(object); i++ {
		c := object[i]
		if depth == 1 && (c == ',' || c == '}') && colon > start {
			name := bytes.TrimSpace(object[start:colon])
			if bytes.IndexByte(name, '\\') >= 0 {
				name = []byte(jsonText(name))
			} else {
				name = name[1 : len(name)-1]
			}
			list = append(list, member{name, bytes.TrimSpace(object[colon+1 : i]), object[start:i]})
			start = i + 1
		}
		switch c {
		case '"':
			for i++; object[i] != '"'; i++ {
				if object[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			depth++
			deepest = max(deepest, depth)
		case '}', ']':
			depth--
		case ':':
			if depth == 1 {
				colon = i
			}
		}
	}
	return list, deepest
}
