package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

var errOutput = errors.New("writing to standard output")

// An output is standard output. Nothing that passes it can steer a terminal.
// Its first error sticks, and flush returns it.
type output struct {
	w   *bufio.Writer
	err error
}

func newOutput(w io.Writer) *output { return &output{w: bufio.NewWriterSize(w, 64<<10)} }

func (o *output) Write(p []byte) (int, error) {
	n, err := o.w.Write(p)
	o.fail(err)
	return n, o.err
}

func (o *output) fail(err error) {
	if o.err == nil && err != nil {
		o.err = fmt.Errorf("%w: %w", errOutput, err)
	}
}

func (o *output) flush() error {
	o.fail(o.w.Flush())
	return o.err
}

// linef prints one line.
func (o *output) linef(format string, args ...any) {
	fmt.Fprintln(o, printable(fmt.Sprintf(format, args...)))
}

// json prints v as one line. encoding/json lets DEL and the C1 controls through,
// and they can only stand in a string, where an escape means the same.
func (o *output) json(v any) {
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		o.fail(err)
		return
	}
	fmt.Fprintln(o, escape(strings.TrimSuffix(line.String(), "\n"), func(char string) string {
		var escaped string
		for _, unit := range utf16.Encode([]rune(char)) {
			escaped += fmt.Sprintf(`\u%04x`, unit)
		}
		return escaped
	}))
}

// result prints a command's outcome at once: v with --json, and otherwise a sentence.
func (a *app) result(v any, format string, args ...any) error {
	if a.json {
		a.out.json(v)
	} else {
		a.out.linef(format, args...)
	}
	return a.out.flush()
}

// notef tells the operator something on standard error.
func notef(format string, args ...any) {
	fmt.Fprintln(os.Stderr, printable(fmt.Sprintf(format, args...)))
}

// steers reports whether r moves the cursor, starts a sequence or reorders text.
func steers(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// printable writes what could steer a terminal as Go would: \n, \x1b, \u202e.
func printable(text string) string {
	return escape(text, func(char string) string { return strings.Trim(strconv.QuoteToASCII(char), `"`) })
}

// escape replaces each character that steers, and each byte that is not UTF-8.
func escape(text string, as func(char string) string) string {
	var out strings.Builder
	done := 0
	for i := 0; i < len(text); {
		r, size := utf8.DecodeRuneInString(text[i:])
		if steers(r) || r == utf8.RuneError && size == 1 {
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

// A table aligns rows. It prints nothing, not even its heading, until it has one.
type table struct {
	w       *tabwriter.Writer
	heading []string
	rows    int
}

// tablePage is how many rows are aligned together, which bounds the memory.
const tablePage = 1000

func (o *output) table(heading ...string) *table {
	return &table{w: tabwriter.NewWriter(o, 0, 0, 2, ' ', 0), heading: heading}
}

func (t *table) row(cells ...string) {
	if t.rows++; t.rows == 1 && len(t.heading) > 0 {
		fmt.Fprintln(t.w, strings.Join(t.heading, "\t"))
	}
	for i, cell := range cells {
		cells[i] = orDash(printable(cell))
	}
	if fmt.Fprintln(t.w, strings.Join(cells, "\t")); t.rows%tablePage == 0 {
		t.end()
	}
}

func (t *table) end() { _ = t.w.Flush() } // the output keeps the error

func orDash(text string) string {
	if text == "" {
		return "-"
	}
	return text
}

func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format("2006-01-02T15:04:05.000Z")
}

// counted returns "1 message" or "2 messages".
func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
