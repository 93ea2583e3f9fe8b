package envelope

import "fmt"

// A Format is how an envelope is written on the wire. It is set for each
// channel and never guessed.
type Format string

const (
	// FormatEnvelope carries every field: in the broker's own properties and
	// headers where it has them, and otherwise as CloudEvents 1.0 structured JSON.
	FormatEnvelope Format = "envelope"
	// FormatRaw carries the body alone.
	FormatRaw Format = "raw"
)

// Formats lists the formats.
func Formats() []Format { return []Format{FormatEnvelope, FormatRaw} }

// Marshal returns e as one payload. The topic travels beside it, not in it.
func (f Format) Marshal(e Envelope) ([]byte, error) {
	switch f {
	case FormatEnvelope:
		return marshalCloudEvent(e)
	case FormatRaw:
		return e.Body, nil
	}
	return nil, f.unknown()
}

// Unmarshal reads a payload. The envelope may share memory with it.
func (f Format) Unmarshal(payload []byte) (Envelope, error) {
	switch f {
	case FormatEnvelope:
		return unmarshalCloudEvent(payload)
	case FormatRaw:
		return Envelope{Body: payload}, nil
	}
	return Envelope{}, f.unknown()
}

func (f Format) unknown() error {
	return fmt.Errorf("unknown format %q; use one of %q", string(f), Formats())
}
