package seam

import (
	"context"

	"github.com/switchyard/switchyard/envelope"
)

// How requests and failed replies look on the wire.
const (
	// LanesHeader lists, with commas, the tokens of the handlers that wait for a request.
	LanesHeader = "switchyard-lanes"
	// ErrorType is the type of a reply whose body is the text of an error.
	ErrorType = "switchyard.error"
	// CodeHeader holds that error's code.
	CodeHeader = "code"
)

// A Run is a handler at work, as a request made from it sees it.
type Run interface {
	Cause() envelope.Envelope
	// Lend returns the value of LanesHeader that lets a request borrow the
	// lanes that this handler, and those that wait for it, hold.
	Lend() string
}

// RunKey is the context key of the [Run].
type RunKey struct{}

// RunFrom returns the handler that ctx belongs to, or nil.
func RunFrom(ctx context.Context) Run {
	run, _ := ctx.Value(RunKey{}).(Run)
	return run
}

// ErrorReply makes the reply to a request that failed.
func ErrorReply(code, message string) envelope.Envelope {
	return envelope.Envelope{Type: ErrorType, ContentType: "text/plain", Headers: map[string]string{CodeHeader: code}, Body: []byte(message)}
}
