package envelope_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/switchyard/switchyard/envelope"
)

// sameFrame compares what a frame carries, which is all but the topic.
func sameFrame(a, b envelope.Envelope) bool {
	return a.ID == b.ID && a.Type == b.Type && a.CorrelationID == b.CorrelationID && a.CausationID == b.CausationID &&
		a.ReplyTo == b.ReplyTo && a.ContentType == b.ContentType && a.Time.Equal(b.Time) && a.Deadline.Equal(b.Deadline) &&
		maps.Equal(a.Headers, b.Headers) && bytes.Equal(a.Body, b.Body)
}

func checkFrameRoundTrip(t interface{ Fatalf(string, ...any) }, e envelope.Envelope) {
	frame, err := envelope.FormatEnvelope.Marshal(e)
	if err != nil || !json.Valid(frame) {
		t.Fatalf("%+v is written as %s, %v", e, frame, err)
	}
	if back, err := envelope.FormatEnvelope.Unmarshal(frame); err != nil || !sameFrame(back, e) {
		t.Fatalf("sent %+v\nas %.2000s\nread %+v, %v", e, frame, back, err)
	}
}

func TestTheStoredFrameOfVersion1IsReadAndWritten(t *testing.T) {
	stored, err := os.ReadFile("testdata/frame-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	want := envelope.Envelope{
		ID: "r-1", Type: "vitals.reading", CorrelationID: "collar-7", CausationID: "r-0", ReplyTo: "replies.1",
		Time: time.Date(2026, 9, 10, 0, 26, 40, 5e8, time.UTC), Deadline: time.Date(2026, 9, 10, 0, 27, 0, 0, time.UTC),
		ContentType: "application/json", Body: []byte(`{"tempC": 38.6}`),
		Headers: map[string]string{"tenant": "north", "X-Origin": "collar"},
	}
	if got, err := envelope.FormatEnvelope.Unmarshal(stored); err != nil || !sameFrame(got, want) {
		t.Errorf("read %+v, %v\nwant %+v", got, err, want)
	}
	if got, err := envelope.FormatEnvelope.Marshal(want); err != nil || !bytes.Equal(got, bytes.TrimSpace(stored)) {
		t.Errorf("wrote %s, %v\nwant %s", got, err, stored)
	}
}

func TestAnyEnvelopeSurvivesAFrame(t *testing.T) {
	instant := rapid.OneOf(rapid.Just(time.Time{}), rapid.Map(rapid.Int64(), func(n int64) time.Time { return time.Unix(0, n) }))
	header := rapid.OneOf(rapid.String(), rapid.StringMatching(`[a-z0-9]{1,22}`), rapid.SampledFrom([]string{
		"id", "type", "data", "data_base64", "source", "subject", "dataschema", "time", "specversion", "syheaders", "syversion",
	}))
	value := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"", "null", "switchyard", "urn:x", "1"}))
	body := rapid.OneOf(rapid.SliceOf(rapid.Byte()), rapid.SampledFrom([][]byte{
		[]byte(`null`), []byte(`"text"`), []byte(`""`), []byte(`{"a": [1, "<é>"]}`), []byte(" 1\n"), []byte("\"\xff\""), []byte("\ufeff{}"),
	}))
	rapid.Check(t, func(t *rapid.T) {
		text := func(name string) string { return value.Draw(t, name) }
		checkFrameRoundTrip(t, envelope.Envelope{
			ID: text("id"), Type: text("type"), CorrelationID: text("correlation"), CausationID: text("causation"), ReplyTo: text("reply"),
			Time: instant.Draw(t, "time"), Deadline: instant.Draw(t, "deadline"),
			ContentType: rapid.SampledFrom([]string{"", "application/json", "Application/LD+JSON; v=1", "text/plain"}).Draw(t, "content type"),
			Headers:     rapid.MapOf(header, value).Draw(t, "headers"), Body: body.Draw(t, "body"),
		})
	})
}

func TestTheDeepestJSONBodySurvivesAFrame(t *testing.T) {
	const depth = 10_000
	checkFrameRoundTrip(t, envelope.Envelope{Body: []byte(strings.Repeat("[", depth) + strings.Repeat("]", depth))})
}

func TestWhatAFrameWouldAlterIsRefused(t *testing.T) {
	for want, e := range map[string]envelope.Envelope{
		`"correlationid" is not UTF-8`: {CorrelationID: "collar-\xff"},
		`"key" is not UTF-8`:           {Headers: map[string]string{"key": "\xfe"}},
		`"K\xfe" is not UTF-8`:         {Headers: map[string]string{"K\xfe": ""}},
		`"time" is outside`:            {Time: time.Unix(1789000000000, 0)},
		`"deadline" is outside`:        {Deadline: time.Date(-1, 1, 1, 0, 0, 0, 0, time.UTC)},
	} {
		_, err := envelope.FormatEnvelope.Marshal(e)
		wantError(t, "writing a frame", err, want)
	}
}

func TestForeignFramesAreRead(t *testing.T) {
	for frame, want := range map[string]envelope.Envelope{
		"\ufeff{\r\n \"specversion\": \"1.0\",\r\n \"id\": \"1\", \"data\": {\"a\": 1}\r\n}\r\n": {ID: "1", Body: []byte(`{"a": 1}`)},
		`{"specversion":"1.0","datacontenttype":"text/plain","data":"a\nb"}`:                     {ContentType: "text/plain", Body: []byte("a\nb")},
		`{"specversion":"1.0","data":null,"data_base64":"AP8="}`:                                 {Body: []byte{0, 0xff}},
		`{"specversion":"1.0","time":"2026-09-10T02:00:00+02:00"}`:                               {Time: time.Date(2026, 9, 10, 0, 0, 0, 0, time.UTC)},
		`{"specversion":"1.0","time":"2026-09-10t00:00:00z"}`:                                    {Time: time.Date(2026, 9, 10, 0, 0, 0, 0, time.UTC)},
		`{"specversion":"1.0","source":"/x","n":7,"ok":true,"subject":null}`:                     {Headers: map[string]string{"source": "/x", "n": "7", "ok": "true"}},
	} {
		if got, err := envelope.FormatEnvelope.Unmarshal([]byte(frame)); err != nil || !sameFrame(got, want) {
			t.Errorf("%s is read as %+v, %v; want %+v", frame, got, err, want)
		}
	}
}

func TestBadFramesSayWhatIsWrong(t *testing.T) {
	for frame, want := range map[string]string{
		``:                                      "not a JSON object",
		`online`:                                "not a JSON object",
		`[1]`:                                   "not a JSON object",
		`{"specversion":"1.0"`:                  "not a JSON object",
		`null`:                                  "not a JSON object",
		`{"tempC":38.6}`:                        "no CloudEvent",
		`{"specversion":"0.3"}`:                 "no CloudEvent",
		`{"specversion":"1.0","syversion":"2"}`: `frame version is "2"`,
		`{"specversion":"1.0","time":"today"}`:  `"time" is not an RFC 3339 time`,
		`{"specversion":"1.0","deadline":5}`:    `"deadline" is not an RFC 3339 time`,
		`{"specversion":"1.0","data_base64":"!"}`: "not base64",
		`{"specversion":"1.0","syheaders":"[]"}`:  "not a JSON object of strings",
	} {
		_, err := envelope.FormatEnvelope.Unmarshal([]byte(frame))
		wantError(t, frame, err, want)
	}
}

func TestRawCarriesTheBodyAlone(t *testing.T) {
	payload, err := envelope.FormatRaw.Marshal(envelope.Envelope{ID: "1", Body: []byte(" \xff")})
	if string(payload) != " \xff" || err != nil {
		t.Fatalf("wrote %q, %v", payload, err)
	}
	if e, err := envelope.FormatRaw.Unmarshal(payload); err != nil || !sameFrame(e, envelope.Envelope{Body: payload}) {
		t.Fatalf("read %+v, %v", e, err)
	}
}

func TestAnUnknownFormatListsTheKnownOnes(t *testing.T) {
	_, err := envelope.Format("xml").Marshal(envelope.Envelope{})
	wantError(t, "writing", err, `"envelope" "raw"`)
	_, err = envelope.Format("xml").Unmarshal(nil)
	wantError(t, "reading", err, `unknown format "xml"`)
}

// What is read from one frame must pass through another unchanged, as over a bridge.
func FuzzFrame(f *testing.F) {
	f.Add([]byte(`{"specversion":"1.0","id":"1","time":"2026-09-10T02:00:00+02:00","n":[7],"data":{"a":1}}`))
	f.Add([]byte(`{"specversion":"1.0","datacontenttype":"text/plain","syheaders":"{\"A\":\"b\"}","data_base64":"AP8="}`))
	f.Fuzz(func(t *testing.T, frame []byte) {
		e, err := envelope.FormatEnvelope.Unmarshal(frame)
		if err != nil {
			return
		}
		if _, err := envelope.FormatEnvelope.Marshal(e); err == nil {
			checkFrameRoundTrip(t, e)
		}
	})
}
