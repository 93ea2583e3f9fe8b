package envelope

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// A Codec turns values into bodies and back. It is called concurrently.
type Codec[T any] interface {
	// ContentType is the media type of what Encode returns.
	ContentType() string
	Encode(v T) ([]byte, error)
	// Decode reads a body. contentType is what its sender declared, and may be
	// empty. An error's text is what an operator reads in the parking lot.
	Decode(contentType string, body []byte) (T, error)
}

// Bytes is the codec that leaves a body as it is.
type Bytes struct{}

// ContentType returns "application/octet-stream".
func (Bytes) ContentType() string { return "application/octet-stream" }

// Encode returns v.
func (Bytes) Encode(v []byte) ([]byte, error) { return v, nil }

// Decode returns body.
func (Bytes) Decode(_ string, body []byte) ([]byte, error) { return body, nil }

// JSON is the default codec: encoding/json, with errors in plain words such
// as "tempC must be a number". It ignores a byte order mark and unknown fields.
type JSON[T any] struct{}

// ContentType returns "application/json".
func (JSON[T]) ContentType() string { return "application/json" }

// Encode returns v as JSON.
func (JSON[T]) Encode(v T) ([]byte, error) { return json.Marshal(v) }

// Decode reads body as JSON whatever contentType says, since foreign
// publishers rarely set it.
func (JSON[T]) Decode(_ string, body []byte) (T, error) {
	var v T
	body = trimJSON(body)
	if len(body) == 0 {
		return v, errors.New("the body is empty")
	}
	// encoding/json would read null as a zero value, which nobody sent.
	if t := reflect.TypeFor[T](); string(body) == "null" && t.Kind() != reflect.Slice && t.Kind() != reflect.Map && jsonKind(t) != "" {
		return v, fmt.Errorf("the body must be %s, not null", jsonKind(t))
	}
	if err := json.Unmarshal(body, &v); err != nil {
		var zero T
		return zero, plainJSONError(err)
	}
	return v, nil
}

// trimJSON removes a byte order mark and the blank space around a JSON text.
func trimJSON(body []byte) []byte {
	return bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff")))
}

func plainJSONError(err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("the body is not JSON: %w", syntax)
	}
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok || jsonKind(mismatch.Type) == "" {
		return err
	}
	field := mismatch.Field
	if field == "" {
		field = "the body"
	}
	if strings.HasPrefix(mismatch.Value, "number ") && jsonKind(mismatch.Type) == "a number" {
		return fmt.Errorf("%s must be a number that fits %s", field, mismatch.Type.Kind())
	}
	return fmt.Errorf("%s must be %s", field, jsonKind(mismatch.Type))
}

// jsonKind names the JSON value that t holds, or returns "" if it cannot tell.
func jsonKind(t reflect.Type) string {
	switch k := t.Kind(); {
	case k == reflect.Pointer:
		return jsonKind(t.Elem())
	case reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return "a string"
	case k == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return "a base64 string"
	case k == reflect.Slice, k == reflect.Array:
		return "an array"
	case k == reflect.Bool:
		return "true or false"
	case k >= reflect.Int && k <= reflect.Float64:
		return "a number"
	case k == reflect.String:
		return "a string"
	case k == reflect.Struct, k == reflect.Map:
		return "an object"
	}
	return ""
}
