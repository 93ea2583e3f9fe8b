package zmtp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

// readAll returns a line for each message and command, and the error that ended them.
func readAll(r *reader) (lines []string, err error) {
	for {
		batch, command, err := r.read()
		if err != nil {
			return lines, err
		}
		if command != nil {
			lines = append(lines, fmt.Sprintf("command %q", command))
		}
		for _, m := range batch {
			lines = append(lines, fmt.Sprintf("%d %q %q", m.Frames, m.Topic, m.Body))
		}
	}
}

func TestReaderGivesTheSameHoweverTheBytesAreCut(t *testing.T) {
	long := strings.Repeat("x", 3*busyBuffer)
	_, stream := Encode(nil, []byte("t"), []byte(long))
	stream = append(stream, "\x00\x00"+"\x01\x01a\x04\x02\x01P\x01\x01b\x04\x02\x01Q\x00\x01c"+"\x02\x00\x00\x00\x00\x00\x00\x00\x01z"...)
	want := []string{fmt.Sprintf(`2 "t" %q`, long), `1 "" ""`, `command "\x01P"`, `command "\x01Q"`, `3 "a" "b"`, `1 "z" ""`}
	for _, cut := range []func(io.Reader) io.Reader{iotest.DataErrReader, iotest.HalfReader, iotest.OneByteReader} {
		got, err := readAll(&reader{src: cut(bytes.NewReader(stream)), maxFrame: len(long)})
		if !slices.Equal(got, want) || !errors.Is(err, io.EOF) {
			t.Errorf("got %.30q, %v", got, err)
		}
	}
}

func TestReaderRefusesWhatIsOverALimit(t *testing.T) {
	for name, stream := range map[string]string{
		"frame":          "\x00\x65",
		"command":        "\x06\x00\x00\x00\x00\x00\x01\x00\x01",
		"endless frames": strings.Repeat("\x01\x00", slack),
		"reserved flag":  "\x08\x00",
		"command + more": "\x05\x00",
	} {
		got, err := readAll(&reader{src: strings.NewReader("\x00\x01a" + stream), maxFrame: 100})
		if len(got) != 1 || !errors.Is(err, errProtocol) {
			t.Errorf("%s: got %q, %v; want the message before it, then a protocol error", name, got, err)
		}
	}
}

func TestAnnouncedSizeReservesNoMemory(t *testing.T) {
	r := &reader{src: strings.NewReader("\x02\x00\x00\x00\x00\x01\x00\x00\x00abc"), maxFrame: 16 << 20}
	if _, err := readAll(r); !errors.Is(err, io.EOF) || len(r.buf) > minBuffer {
		t.Errorf("got %v with a buffer of %d", err, len(r.buf))
	}
}

const signature = "\xff\x00\x00\x00\x00\x00\x00\x00\x01\x7f"

func greeting3(minor, mechanism, kind string) string {
	rest := minor + mechanism + strings.Repeat("\x00", 52-len(mechanism))
	metadata := "\x08Identity\x00\x00\x00\x00\x0bsocket-type\x00\x00\x00" + string(rune(len(kind))) + kind
	return signature + "\x03" + rest + string(commandFrame("READY", []byte(metadata)))
}

func TestHandshakeFindsTheVersion(t *testing.T) {
	for _, c := range []struct {
		peer string
		want version
		sent int
	}{
		{signature + "\x01\x01\x00\x02id", v20, 14},
		{signature + "\x02\x09\x00\x00", v20, 14},
		{greeting3("\x00", "NULL", "PUB"), v30, 91},
		{greeting3("\x01", "NULL", "XPUB"), v31, 91},
	} {
		var sent bytes.Buffer
		r := &reader{src: strings.NewReader(c.peer + "\x00\x01a"), maxFrame: 100}
		got, err := handshake(&sent, r, "SUB")
		if rest, _ := readAll(r); got != c.want || err != nil || sent.Len() != c.sent || len(rest) != 1 {
			t.Errorf("%q: got version %d, %v, after sending %d bytes; then %q", c.peer, got, err, sent.Len(), rest)
		}
	}
}

func TestHandshakeNamesAnIncompatiblePeer(t *testing.T) {
	for peer, want := range map[string]string{
		"HTTP/1.1 400":                     "does not speak ZMTP",
		"\x01\x00":                         "does not speak ZMTP",
		signature + "\x01\x07\x00\x00":     `"PULL" socket`,
		greeting3("\x01", "NULL", "SUB"):   `"SUB" socket`,
		greeting3("\x01", "CURVE", "XPUB"): `"CURVE"`,
	} {
		_, err := handshake(io.Discard, &reader{src: strings.NewReader(peer), maxFrame: 100}, "SUB")
		if !errors.Is(err, ErrIncompatible) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", peer, err, want)
		}
	}
}

func FuzzStream(f *testing.F) {
	for _, greeting := range []string{signature + "\x01\x01\x00\x00", greeting3("\x00", "NULL", "PUB"), greeting3("\x01", "NULL", "XPUB")} {
		f.Add([]byte(greeting + "\x01\x01a\x04\x07\x04PING\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00\x01b\x00\x00"))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		run := func(src io.Reader) ([]string, bool) {
			r := &reader{src: src, maxFrame: 300}
			if _, err := handshake(io.Discard, r, "SUB"); err != nil {
				return nil, false
			}
			lines, err := readAll(r)
			return lines, errors.Is(err, io.EOF)
		}
		whole, clean := run(bytes.NewReader(stream))
		cut, cutClean := run(iotest.OneByteReader(bytes.NewReader(stream)))
		if !slices.Equal(whole, cut) || clean != cutClean {
			t.Errorf("at once: %q, %t\nbyte by byte: %q, %t", whole, clean, cut, cutClean)
		}
	})
}
