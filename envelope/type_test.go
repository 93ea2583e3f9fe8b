package envelope_test

import (
	"bytes"
	"math"
	"net/netip"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/switchyard/switchyard/envelope"
)

func TestATypeNeedsOnlyAName(t *testing.T) {
	counts := envelope.Type[int]{Name: "count"}
	e := counts.New(7)
	if e.Type != "count" || e.Topic != "count" || e.ContentType != "application/json" || string(e.Body) != "7" ||
		e.CorrelationID != "" || e.Time.IsZero() || e.Err() != nil {
		t.Errorf("got %+v", e)
	}
	if id, err := uuid.Parse(e.ID); err != nil || id.Version() != 7 || e.ID == counts.New(7).ID {
		t.Errorf("the id %q is not a new UUIDv7", e.ID)
	}
}

func TestAValueWithoutAnIDGetsANewOne(t *testing.T) {
	if e := Readings.New(Reading{}); uuid.Validate(e.ID) != nil {
		t.Errorf("the id is %q", e.ID)
	}
}

func TestAnEnvelopeHoldsWhatKeptItFromBeingMade(t *testing.T) {
	wantError(t, "no name", envelope.Type[int]{}.New(1).Err(), "has no Name")
	wantError(t, "NaN", Readings.New(Reading{TempC: math.NaN()}).Err(), "encoding a vitals.reading")
}

func TestAConsequenceKeepsWhatWasChosen(t *testing.T) {
	cause := envelope.Envelope{ID: "cause", CorrelationID: "entity"}
	renamed := envelope.Type[int]{Name: "n"}.New(1)
	renamed.ID = "mine"
	for name, c := range map[string]struct {
		e    envelope.Envelope
		want [3]string
	}{
		"empty":        {envelope.Envelope{}, [3]string{"derived", "entity", "cause"}},
		"made-up id":   {envelope.Type[int]{Name: "n"}.New(1), [3]string{"derived", "entity", "cause"}},
		"caller's id":  {renamed, [3]string{"mine", "entity", "cause"}},
		"type's ids":   {Readings.New(Reading{ID: "r", DeviceID: "d"}), [3]string{"r", "d", "cause"}},
		"own cause":    {envelope.Envelope{CausationID: "other"}, [3]string{"derived", "entity", "other"}},
		"passed along": {cause, [3]string{"cause", "entity", ""}},
	} {
		e := envelope.Consequence(c.e, cause, "derived")
		if got := [3]string{e.ID, e.CorrelationID, e.CausationID}; got != c.want {
			t.Errorf("%s: id, correlation and causation are %q, want %q", name, got, c.want)
		}
	}
}

func TestBytesLeavesABodyAlone(t *testing.T) {
	blobs, blob := envelope.Type[[]byte]{Name: "blob", Codec: envelope.Bytes{}}, []byte("\ufeff \xff")
	e := blobs.New(blob)
	if back, err := blobs.Decode(e); !bytes.Equal(e.Body, blob) || !bytes.Equal(back, blob) || err != nil || e.ContentType != "application/octet-stream" {
		t.Errorf("sent %+v and read %q, %v", e, back, err)
	}
}

func TestJSONReadsABodyAsEditorsSaveIt(t *testing.T) {
	body := "\ufeff{\r\n\t\"TEMPC\": 38.6,\r\n\t\"firmware\": 2\r\n}\r\n\r\n"
	if r, err := Readings.Decode(envelope.Envelope{ContentType: "text/plain", Body: []byte(body)}); r.TempC != 38.6 || err != nil {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestJSONErrorsArePlain(t *testing.T) {
	type status struct {
		Name    string     `json:"name"`
		On      *bool      `json:"on"`
		Battery int8       `json:"battery"`
		Tags    []string   `json:"tags"`
		Address netip.Addr `json:"address"`
		Last    Reading    `json:"last"`
	}
	for body, want := range map[string]string{
		" \n":                      "the body is empty",
		`null`:                     "the body must be an object, not null",
		`[]`:                       "the body must be an object",
		`hot`:                      "the body is not JSON",
		`{"name":"a"} x`:           "the body is not JSON",
		`{"name":1}`:               "name must be a string",
		`{"on":"yes"}`:             "on must be true or false",
		`{"battery":300}`:          "battery must be a number that fits int8",
		`{"tags":"a"}`:             "tags must be an array",
		`{"address":1}`:            "address must be a string",
		`{"last":{"tempC":"hot"}}`: "last.tempC must be a number",
	} {
		_, err := envelope.JSON[status]{}.Decode("", []byte(body))
		wantError(t, body, err, want)
	}
}

func TestJSONReadsWhatItWrites(t *testing.T) {
	checkJSON(t, []int(nil))
	checkJSON(t, map[string]int(nil))
	checkJSON(t, time.Unix(0, 0).UTC())
}

func checkJSON[T any](t *testing.T, v T) {
	t.Helper()
	typ := envelope.Type[T]{Name: "value"}
	e := typ.New(v)
	if back, err := typ.Decode(e); err != nil || !bytes.Equal(typ.New(back).Body, e.Body) {
		t.Errorf("%s is read as %v, %v", e.Body, back, err)
	}
}
