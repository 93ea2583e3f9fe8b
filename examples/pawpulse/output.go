package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
)

// A printer writes whole lines, from any goroutine. Nothing that a collar sends
// can start a line of its own there, or steer the terminal.
type printer struct {
	mu sync.Mutex
	w  io.Writer
}

func (p *printer) linef(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fmt.Fprintln(p.w, printable(fmt.Sprintf(format, args...)))
}

// eventf prints a line with the time, and with the trace's id if there is one.
func (p *printer) eventf(traceID, format string, args ...any) {
	if traceID != "" {
		traceID = " trace_id=" + traceID
	}
	p.linef("%s %s%s", time.Now().Format(time.TimeOnly), fmt.Sprintf(format, args...), traceID)
}

func (p *printer) json(v any) error {
	line, err := json.Marshal(v)
	if err == nil {
		p.linef("%s", line)
	}
	return err
}

func (p *printer) table(rows [][]string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	w := tabwriter.NewWriter(p.w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = printable(cell)
		}
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	return w.Flush()
}

var steering = regexp.MustCompile(`[\p{Cc}\p{Zl}\p{Zp}\x{202a}-\x{202e}\x{2066}-\x{2069}]`)

// printable escapes as JSON does, so that it leaves a line of JSON valid.
func printable(text string) string {
	return steering.ReplaceAllStringFunc(strings.ToValidUTF8(text, "\ufffd"), func(char string) string {
		return fmt.Sprintf(`\u%04x`, []rune(char)[0])
	})
}

func newLogger(verbose bool) *slog.Logger {
	if verbose {
		return slog.New(slog.NewTextHandler(os.Stderr, nil))
	}
	return slog.New(unrepeated{slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})})
}

// unrepeated leaves out the library's records of retried and parked messages,
// which the commands print in their own words.
type unrepeated struct{ slog.Handler }

func (h unrepeated) WithAttrs(attrs []slog.Attr) slog.Handler {
	return unrepeated{h.Handler.WithAttrs(attrs)}
}

func (h unrepeated) Handle(ctx context.Context, r slog.Record) error {
	if r.Message == "message failed and will be retried" || r.Message == "message parked" {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}
