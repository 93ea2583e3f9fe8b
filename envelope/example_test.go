package envelope_test

import (
	"fmt"
	"log"
	"strconv"

	"github.com/switchyard/switchyard/envelope"
)

type Reading struct {
	ID       string  `json:"id"`
	DeviceID string  `json:"deviceId"`
	TempC    float64 `json:"tempC"`
}

var Readings = envelope.Type[Reading]{
	Name:          "vitals.reading",
	ID:            func(r Reading) string { return r.ID },
	CorrelationID: func(r Reading) string { return r.DeviceID },
	Topic:         func(r Reading) string { return envelope.Topic("vitals", r.DeviceID, "reading") },
}

func ExampleType_New() {
	e := Readings.New(Reading{ID: "r-1", DeviceID: "collar-7", TempC: 38.6})
	fmt.Println(e.ID, e.Type, e.Topic, e.CorrelationID)
	fmt.Println(string(e.Body))
	// Output:
	// r-1 vitals.reading vitals.collar-7.reading collar-7
	// {"id":"r-1","deviceId":"collar-7","tempC":38.6}
}

func ExampleType_Decode() {
	_, err := Readings.Decode(envelope.Envelope{Body: []byte(`{"tempC":"hot"}`)})
	fmt.Println(err)
	// Output: tempC must be a number
}

func ExampleTopic() {
	topic := envelope.Topic("vitals", "collar.7 é", "reading")
	fmt.Println(topic)
	fmt.Printf("%q\n", envelope.Words(topic))
	// Output:
	// vitals.collar%2E7%20é.reading
	// ["vitals" "collar.7 é" "reading"]
}

func ExampleMatch() {
	for _, pattern := range []string{"vitals.*.reading", "vitals.#", "vitals.*"} {
		fmt.Println(pattern, envelope.Match(pattern, "vitals.collar-7.reading"))
	}
	// Output:
	// vitals.*.reading true
	// vitals.# true
	// vitals.* false
}

func ExampleFormat_Marshal() {
	frame, err := envelope.FormatEnvelope.Marshal(envelope.Envelope{ID: "r-1", Type: "ping", Body: []byte(`{"n":1}`)})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(frame))
	// Output: {"specversion":"1.0","syversion":"1","id":"r-1","type":"ping","source":"switchyard","data":{"n":1}}
}

// hexadecimal is a codec of one's own.
type hexadecimal struct{}

func (hexadecimal) ContentType() string             { return "text/plain" }
func (hexadecimal) Encode(n uint64) ([]byte, error) { return strconv.AppendUint(nil, n, 16), nil }
func (hexadecimal) Decode(_ string, body []byte) (uint64, error) {
	return strconv.ParseUint(string(body), 16, 64)
}

func ExampleCodec() {
	steps := envelope.Type[uint64]{Name: "steps", Codec: hexadecimal{}}
	e := steps.New(255)
	fmt.Println(e.ContentType, string(e.Body))
	fmt.Println(steps.Decode(e))
	// Output:
	// text/plain ff
	// 255 <nil>
}
