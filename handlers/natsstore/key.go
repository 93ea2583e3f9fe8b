package natsstore

import (
	"fmt"
	"net/url"
	"strings"
)

// escape makes any bytes one token of a key, and is part of the stored format.
// A byte that keys cannot hold becomes "=" and two hex digits; nothing becomes "=".
func escape(s string) string {
	if s == "" {
		return "="
	}
	token := make([]byte, 0, len(s))
	for _, c := range []byte(s) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '_' || c == '/' {
			token = append(token, c)
		} else {
			token = fmt.Appendf(token, "=%02X", c)
		}
	}
	return string(token)
}

// unescape reports false for a token that escape did not make.
func unescape(token string) (string, bool) {
	if token == "=" {
		return "", true
	}
	s, err := url.PathUnescape(strings.ReplaceAll(token, "=", "%"))
	return s, err == nil && escape(s) == token
}
