package amqpwire

import (
	"errors"
	"strings"

	"github.com/rabbitmq/amqp091-go"
)

// Refusal returns the code and text of an error that the broker sent, or 0.
func Refusal(err error) (code int, reason string) {
	if e, ok := errors.AsType[*amqp091.Error](err); ok && e != nil && e.Server {
		return e.Code, e.Reason
	}
	return 0, ""
}

// Missing tells a thing that does not exist from one whose node is down.
func Missing(err error) bool {
	code, reason := Refusal(err)
	return code == amqp091.NotFound && strings.HasPrefix(reason, "NOT_FOUND - no ")
}
