package archive

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Steers reports whether r could move a terminal's cursor, start a sequence or reorder text.
func Steers(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Line returns v as one line of JSON, with its line end, that is safe to print.
// encoding/json lets DEL and the C1 controls through. They can only stand in a
// string, where an escape means the same.
func Line[T any](v T) (string, error) {
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return "", err
	}
	return escape(strings.TrimSuffix(line.String(), "\n"), func(char string) (escaped string) {
		for _, unit := range utf16.Encode([]rune(char)) {
			escaped += fmt.Sprintf(`\u%04x`, unit)
		}
		return escaped
	}) + "\n", nil
}

// Printable writes what [Steers] as Go would: \n, \x1b, \u202e.
func Printable(text string) string {
	return escape(text, func(char string) string { return strings.Trim(strconv.QuoteToASCII(char), `"`) })
}

// escape replaces each character that steers, and each byte that is not UTF-8.
func escape(text string, as func(char string) string) string {
	var out strings.Builder
	done := 0
	for i := 0; i < len(text); {
		r, size := utf8.DecodeRuneInString(text[i:])
		if Steers(r) || r == utf8.RuneError && size == 1 {
			out.WriteString(text[done:i])
			out.WriteString(as(text[i : i+size]))
			done = i + size
		}
		i += size
	}
	if done == 0 {
		return text
	}
	return out.String() + text[done:]
}
