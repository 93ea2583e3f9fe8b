package protobuf_test

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/apipb"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/envelope/protobuf"
)

type codec = protobuf.Codec[*apipb.Method]

func Example() {
	methods := envelope.Type[*apipb.Method]{Name: "api.method", Codec: protobuf.Codec[*apipb.Method]{}}

	e := methods.New(&apipb.Method{Name: "Get"})
	fmt.Printf("%s %q\n", e.ContentType, e.Body)

	m, err := methods.Decode(envelope.Envelope{ContentType: "application/json", Body: []byte(`{"name":"List"}`)})
	fmt.Println(m.GetName(), err)
	// Output:
	// application/protobuf "\n\x03Get"
	// List <nil>
}

func TestEitherCodecReadsWhatEitherWrote(t *testing.T) {
	want := &apipb.Method{Name: "Größe", RequestStreaming: true}
	for _, writer := range []codec{{}, {JSON: true}} {
		body, err := writer.Encode(want)
		if err != nil {
			t.Fatal(err)
		}
		for _, reader := range []codec{{}, {JSON: true}} {
			if got, err := reader.Decode(writer.ContentType(), body); err != nil || !proto.Equal(got, want) {
				t.Errorf("%+v read %+v as %v, %v", reader, writer, got, err)
			}
		}
		if got, err := writer.Decode("", body); err != nil || !proto.Equal(got, want) {
			t.Errorf("%+v read its own body with no content type as %v, %v", writer, got, err)
		}
	}
}

func TestForeignSpellingsAndUnknownFieldsAreRead(t *testing.T) {
	const binary, text = "\n\x03Get\xf8\x07\x01", "\ufeff{\r\n \"name\": \"Get\", \"later\": 1\r\n}\r\n"
	for contentType, body := range map[string]string{
		"application/x-protobuf": binary, "Application/Vnd.Google.Protobuf; proto=x": binary, "application/octet-stream": binary,
		"application/JSON; charset=utf-8": text, "application/protobuf+json": text,
	} {
		if got, err := (codec{}).Decode(contentType, []byte(body)); err != nil || got.GetName() != "Get" {
			t.Errorf("%s: got %v, %v", contentType, got, err)
		}
	}
}

func TestWhatCannotBeReadIsNamed(t *testing.T) {
	for _, c := range []struct{ contentType, body, want string }{
		{"", "\n\x09Get", "not a google.protobuf.Method in application/protobuf"},
		{"application/json", `{"name":1}`, "not a google.protobuf.Method in application/json"},
		{"text/xml", "<a/>", `the content type is "text/xml"`},
	} {
		if got, err := (codec{}).Decode(c.contentType, []byte(c.body)); got != nil || err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, %v; want %q", c.body, got, err, c.want)
		}
	}
	if _, err := (codec{}).Encode(nil); err == nil {
		t.Error("a nil message was encoded")
	}
	if _, err := (protobuf.Codec[proto.Message]{}).Decode("", nil); err == nil {
		t.Error("a body was decoded into an interface")
	}
}
