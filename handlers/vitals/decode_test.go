package vitals_test

import (
	"strings"
	"testing"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/handlers/vitals"
)

const clean = `{"id":"r-1","deviceId":"collar-001","tempC":38.6,"activity":42,"ts":1789000000000}`

func decode(body string) (vitals.Reading, error) {
	return vitals.Readings.Decode(envelope.Envelope{Body: []byte(body)})
}

func with(old, replacement string) string { return strings.Replace(clean, old, replacement, 1) }

func TestAReadingAsPeopleSendItIsTheCleanOne(t *testing.T) {
	want := vitals.Reading{ID: "r-1", DeviceID: "collar-001", TempC: 38.6, Activity: 42, TS: 1789000000000}
	if got := string(vitals.Readings.New(want).Body); got != clean {
		t.Errorf("it is written as %s", got)
	}
	for name, body := range map[string]string{
		"clean":                    clean,
		"byte order mark and CRLF": "\ufeff" + clean + "\r\n",
		"blank lines":              "\n\n" + clean + "\n\n",
		"pretty":                   strings.NewReplacer("{", "{\r\n\t", ",", " ,\r\n\t", ":", " : ").Replace(clean),
		"extra fields":             with("{", `{"battery":null,"gps":{"id":7,"tempC":"n/a"},"battery":1,`),
		"other order":              `{"ts":1789000000000,"activity":42,"tempC":38.6,"deviceId":"collar-001","id":"r-1"}`,
		"letter case":              with("deviceId", "deviceID"),
		"escapes":                  with(`"id":"r-1"`, `"\u0069d":"r\u002d1"`),
		"numbers as floats":        with(`42,"ts":1789000000000`, `42.0,"ts":1.789E12`),
		"part of a millisecond":    with("1789000000000", "1789000000000.73"),
		"the same value twice":     with("{", `{"tempC":38.6,`),
	} {
		if got, err := decode(body); err != nil || got != want {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestWhatIsWrongOrAmbiguousIsRefusedByName(t *testing.T) {
	for body, want := range map[string]string{
		with("38.6", `"hot"`):                     "tempC must be a number",
		with("38.6", `"38,5"`):                    "tempC must be a number",
		with("38.6", `"38.5"`):                    "tempC must be a number",
		with("38.6", "null"):                      "tempC must be a number",
		with("38.6", "1e999"):                     "tempC is too large a number",
		with("38.6", "101.5"):                     "tempC must be in Celsius, from -60 to 70, not 101.5",
		with("38.6", "38,5"):                      "the body is not JSON: invalid character '5' looking for beginning of object key string",
		with(`"tempC":38.6,`, ""):                 "tempC is missing",
		with("{", `{"TempC":41,`):                 "tempC is there twice, with different values",
		with("42", "null"):                        "activity must be a number",
		with("42", "-1"):                          "activity must be 0 or more, not -1",
		with("1789000000000", "1789000000"):       "ts must be in milliseconds since 1970, and 1789000000 looks like seconds",
		with("1789000000000", "1789000000000000"): "ts must be in milliseconds since 1970, and 1.789e+15 is too large for that",
		with("1789000000000", `"2026-09-10"`):     "ts must be a number",
		with(`"r-1"`, "1"):                        "id must be a string",
		with(`"r-1"`, "null"):                     "id must be a string",
		with("collar-001", " "):                   "deviceId must not be empty",
		with("r-1", strings.Repeat("x", 129)):     "id has 129 bytes, and may have 128",
		with("collar-001", "caf\xe9"):             "the body is not JSON: it must be UTF-8 text",
		clean + strings.Repeat(" ", 65536):        "the body has 65618 bytes, and a reading may have 65536",
		clean + "\n" + clean:                      "the body is not JSON: invalid character '{' after top-level value",
		"[" + clean + "]":                         "the body must be an object",
		"null":                                    "the body must be an object, not null",
		"{}":                                      "id is missing",
		" \r\n":                                   "the body is empty",
	} {
		if got, err := decode(body); err == nil || err.Error() != want {
			t.Errorf("%.120q: got %+v, %v; want %s", body, got, err, want)
		}
	}
}

func TestAStatusIsAWord(t *testing.T) {
	for body, want := range map[string]vitals.Status{"online": vitals.Online, "\ufeffOFFLINE\r\n": vitals.Offline, `"online"`: vitals.Online, "": ""} {
		if got, err := vitals.Statuses.Decode(envelope.Envelope{Body: []byte(body)}); err != nil || got != want {
			t.Errorf("%q: got %q, %v", body, got, err)
		}
	}
	if _, err := vitals.Statuses.Decode(envelope.Envelope{Body: []byte("1")}); err == nil {
		t.Error("1 passed for a status")
	}
}

// What decodes has every field, and means the same when it is written again.
func FuzzReading(f *testing.F) {
	f.Add(clean)
	f.Add(with("38.6", "null"))
	f.Fuzz(func(t *testing.T, body string) {
		r, err := decode(body)
		if err != nil {
			return
		}
		e := vitals.Readings.New(r)
		if again, err := vitals.Readings.Decode(e); err != nil || again != r || r.ID == "" || r.DeviceID == "" || r.TS <= 0 || len(e.Topic) > 255 {
			t.Errorf("%+v came back as %+v, %v", r, again, err)
		}
	})
}
