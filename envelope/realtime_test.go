package envelope_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/switchyard/switchyard/envelope"
)

const realtimeHead = `{"RealtimeEnvelope": {"UUID":"foo","timeReceived": 1234567`

func wrapRealtime(body string) (string, error) {
	payload, err := envelope.FormatRealtime.Marshal(envelope.Envelope{
		ID: "foo", Time: time.UnixMilli(1234567), Type: "left out", Headers: map[string]string{"left": "out"}, Body: []byte(body),
	})
	return string(payload), err
}

func ExampleFormat_realtime() {
	payload, err := envelope.FormatRealtime.Marshal(envelope.Envelope{ID: "r1", Time: time.UnixMilli(1700000000000), Body: []byte(`{"bus": 7}`)})
	fmt.Println(string(payload), err)
	// Output: {"RealtimeEnvelope": {"UUID":"r1","timeReceived": 1700000000000,"bus": 7}} <nil>
}

func TestRealtimeKeepsTheBodyAsItWasSent(t *testing.T) {
	for body, want := range map[string]string{
		`{"a":9.0,"a":1e2}`:                        `,"a":9.0,"a":1e2}}`,
		"\ufeff \r\n{\"a\":1}\r\n":                 `,"a":1}}`,
		"{\r\n  \"a\" : 1 ,\r\n  \"b\": []\r\n}":   ",\r\n  \"a\" : 1 ,\r\n  \"b\": []\r\n}}",
		`{"a":{"UUID":1},"b":"\",\"UUID\":}\\"}`:   `,"a":{"UUID":1},"b":"\",\"UUID\":}\\"}}`,
		`{"é<>":"\u00e9","UUIDs":[{"a":[1,2]},3]}`: `,"é<>":"\u00e9","UUIDs":[{"a":[1,2]},3]}}`,
		`{}`: `}}`,
	} {
		payload, err := wrapRealtime(body)
		if payload != realtimeHead+want || err != nil {
			t.Errorf("%q became %q, %v", body, payload, err)
		}
		e, err := envelope.FormatRealtime.Unmarshal([]byte(payload))
		if err != nil || e.ID != "foo" || e.Time.UnixMilli() != 1234567 || string(e.Body) != strings.Trim(body, "\ufeff \r\n") {
			t.Errorf("%q came back as %+v, %v", body, e, err)
		}
	}
}

func TestRealtimeRefusesForgeriesAndOtherBodies(t *testing.T) {
	for body, want := range map[string]string{
		`{"UUID":"mine"}`:              "belongs to the envelope",
		`{"a":1, "uuid" :"mine"}`:      "belongs to the envelope",
		`{"\u0055UI\u0044":"mine"}`:    "belongs to the envelope",
		`{"a":{},"TIMERECEIVED":1}`:    "belongs to the envelope",
		`{"tımeReceİved":1}`:           "belongs to the envelope",
		`{"a":1},"UUID":"mine","b":{}`: "not JSON",
		`{"a":1}{"UUID":"mine"}`:       "not JSON",
		`[{"a":1}]`:                    "not a JSON object",
		`null`:                         "not a JSON object",
		" \r\n":                        "empty",
		"{\"a\":\"\xff\"}":             "not UTF-8",
		`{"a":` + strings.Repeat("[", 500) + strings.Repeat("]", 500) + "}": "over the limit of 500",
	} {
		if payload, err := wrapRealtime(body); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %.60q, %v; want %q", body, payload, err, want)
		}
	}
}

func TestRealtimeReadsAReformattedEnvelope(t *testing.T) {
	e, err := envelope.FormatRealtime.Unmarshal([]byte("\ufeff{\r\n \"RealtimeEnvelope\" : {\"a\": 1,\r\n \"timeReceived\" : 5 ,\"b\":2,\r\n \"UUID\" : \"\\u0078\"\r\n }\r\n}\r\n"))
	if err != nil || e.ID != "x" || e.Time.UnixMilli() != 5 || string(e.Body) != `{"a": 1,"b":2}` || e.ContentType != "application/json" {
		t.Errorf("got %+v, %v", e, err)
	}
}

func TestRealtimeSaysWhyAPayloadIsNoEnvelope(t *testing.T) {
	for payload, want := range map[string]string{
		`{"bus":7}`:                               "RealtimeEnvelope",
		`{"RealtimeEnvelope":[]}`:                 "RealtimeEnvelope",
		realtimeHead + `},"more":1}`:              "nothing else",
		realtimeHead + `,"uuid":"mine"}}`:         "twice",
		realtimeHead + `,"timeReceived":1}}`:      "twice",
		realtimeHead + `.5}}`:                     "whole number",
		realtimeHead:                              "not JSON",
		`{"RealtimeEnvelope":{"UUID":"x"}}`:       `"timeReceived" is missing`,
		`{"RealtimeEnvelope":{"timeReceived":1}}`: `"UUID" is missing`,
	} {
		if _, err := envelope.FormatRealtime.Unmarshal([]byte(payload)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", payload, err, want)
		}
	}
}

func FuzzRealtime(f *testing.F) {
	for _, seed := range []string{`{"a":[1,{"b":"\"}"}] , "c":2}`, `{"uui\u0064":1}`, `{ }`, realtimeHead + `,"a":1}}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if e, err := envelope.FormatRealtime.Unmarshal([]byte(text)); err == nil && !json.Valid(e.Body) {
			t.Errorf("read the body %q", e.Body)
		}
		payload, err := wrapRealtime(text)
		if err != nil {
			return
		}
		// encoding/json ignores case and lets the last key win, so it would fall for a forgery.
		var other struct {
			RealtimeEnvelope struct {
				UUID         string
				TimeReceived int64
			}
		}
		if err := json.Unmarshal([]byte(payload), &other); err != nil || other.RealtimeEnvelope.UUID != "foo" || other.RealtimeEnvelope.TimeReceived != 1234567 {
			t.Errorf("another reader takes %q for %+v, %v", payload, other, err)
		}
		want := bytes.TrimSpace(bytes.TrimPrefix([]byte(text), []byte("\ufeff")))
		if !bytes.Contains(want, []byte(`"`)) {
			want = []byte("{}")
		}
		if e, err := envelope.FormatRealtime.Unmarshal([]byte(payload)); err != nil || !bytes.Equal(e.Body, want) {
			t.Errorf("%q came back as %q, %v", want, e.Body, err)
		}
	})
}
