package amqpwire

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/big"
	"time"
	"unicode/utf8"

	"github.com/rabbitmq/amqp091-go"
)

// Text renders a header of any AMQP type.
func Text(field any) string {
	switch v := field.(type) {
	case string:
		return v
	case nil:
		return ""
	case []byte:
		if utf8.Valid(v) {
			return string(v)
		}
		return base64.StdEncoding.EncodeToString(v)
	case time.Time:
		return v.UTC().Format(time.RFC3339)
	case amqp091.Decimal:
		unit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(v.Scale)), nil)
		return new(big.Rat).SetFrac(big.NewInt(int64(v.Value)), unit).FloatString(int(v.Scale))
	case amqp091.Table, []any:
		out, _ := json.Marshal(jsonValue(v)) // jsonValue leaves nothing that can fail
		return string(out)
	}
	return fmt.Sprint(field)
}

func jsonValue(field any) any {
	switch v := field.(type) {
	case amqp091.Table:
		object := make(map[string]any, len(v))
		for key, member := range v {
			object[key] = jsonValue(member)
		}
		return object
	case []any:
		array := make([]any, len(v))
		for i, element := range v {
			array[i] = jsonValue(element)
		}
		return array
	case []byte, time.Time:
		return Text(v)
	case amqp091.Decimal, float32, float64:
		number := Text(v)
		if !json.Valid([]byte(number)) { // NaN or infinite
			return number
		}
		return json.Number(number)
	}
	return field
}

// fieldSize is no less than the bytes that a field takes on the wire.
func fieldSize(field any) int {
	size := 5
	switch v := field.(type) {
	case string:
		size += len(v)
	case []byte:
		size += len(v)
	case amqp091.Table:
		for key, member := range v {
			size += 1 + len(key) + fieldSize(member)
		}
	case []any:
		for _, element := range v {
			size += fieldSize(element)
		}
	default:
		size += 4
	}
	return size
}
