package dispatch

import (
	"errors"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/internal/seam"
)

// Park marks err as one that no retry can cure: the message skips the ladder
// and goes to the parking lot. It returns nil for nil.
func Park(err error) error {
	if err == nil {
		return nil
	}
	return parked{err}
}

// Hold marks err as no fault of the message, such as a store that is down. The
// message keeps its lane, waits briefly and runs again for as long as that
// lasts, spending no rung; the subscription reports itself unhealthy meanwhile.
// It returns nil for nil.
func Hold(err error) error {
	if err == nil {
		return nil
	}
	return held{err}
}

type parked struct{ error }

func (e parked) Unwrap() error { return e.error }

type held struct{ error }

func (e held) Unwrap() error { return e.error }

// A ReplyError is a responder's failure as its caller gets it. A responder
// returns one to choose the Code; any other error arrives with [CodeError].
type ReplyError struct {
	Code    string
	Message string
}

// The codes that the library gives a [ReplyError].
const (
	CodeError       = "error"
	CodePanic       = "panic"
	CodeBadRequest  = "bad_request"
	CodeUnknownType = "unknown_type"
)

func (e *ReplyError) Error() string {
	if e.Message == "" {
		return e.Code
	}
	return e.Message
}

func errorReply(err error) *envelope.Envelope {
	code := CodeError
	if typed, ok := errors.AsType[*ReplyError](err); ok && typed.Code != "" {
		code = typed.Code
	} else if own, ok := errors.AsType[coded](err); ok {
		code = own.code
	}
	return new(seam.ErrorReply(code, err.Error()))
}

// coded is a failure that the dispatcher found itself.
type coded struct {
	error
	code string
}

func (e coded) Unwrap() error { return e.error }
