package zmtp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// ErrIncompatible marks a peer that answered, and will never be able to talk to this socket.
var ErrIncompatible = errors.New("incompatible peer")

type version int

const (
	v20 version = iota
	v30
	v31 // adds PING, and subscriptions as commands
)

// socketTypes is indexed by the number that ZMTP 2.0 sends.
var socketTypes = []string{"PAIR", "PUB", "SUB", "REQ", "REP", "DEALER", "ROUTER", "PULL", "PUSH", "XPUB", "XSUB"}

// handshake greets a peer as a socket of the type own. It writes to w, and
// leaves in r what the peer sent after its greeting.
func handshake(w io.Writer, r *reader, own string) (version, error) {
	// A ZMTP 2.0 peer would take the rest of a 3.x greeting for frames, so
	// that waits until the peer's version is known.
	if _, err := io.WriteString(w, "\xff\x00\x00\x00\x00\x00\x00\x00\x01\x7f\x03"); err != nil {
		return 0, err
	}
	var greeting [11]byte
	n, err := io.ReadAtLeast(r.src, greeting[:], 1)
	if err == nil && greeting[0] == 0xff {
		_, err = io.ReadFull(r.src, greeting[n:])
	}
	switch {
	case err != nil:
		return 0, err
	case greeting[0] != 0xff || greeting[9]&1 == 0 || greeting[10] == 0:
		return 0, fmt.Errorf("%w: it does not speak ZMTP 2.0 or later; check the port", ErrIncompatible)
	case greeting[10] < 3:
		return v20, greet2(w, r, own)
	}
	return greet3(w, r, own, greeting[10])
}

func greet2(w io.Writer, r *reader, own string) error {
	if _, err := w.Write([]byte{byte(slices.Index(socketTypes, own)), 0, 0}); err != nil {
		return err
	}
	var head [3]byte // the socket type, and the header of the identity frame
	if _, err := io.ReadFull(r.src, head[:]); err != nil {
		return err
	}
	if int(head[0]) >= len(socketTypes) || head[1] != 0 {
		return fmt.Errorf("%w: the greeting ends in % x", errProtocol, head)
	}
	if _, err := io.CopyN(io.Discard, r.src, int64(head[2])); err != nil {
		return err
	}
	return checkPair(own, socketTypes[head[0]])
}

func greet3(w io.Writer, r *reader, own string, major byte) (version, error) {
	rest := [53]byte{1, 'N', 'U', 'L', 'L'}
	if _, err := w.Write(rest[:]); err != nil {
		return 0, err
	}
	if _, err := io.ReadFull(r.src, rest[:]); err != nil {
		return 0, err
	}
	if mechanism := bytes.TrimRight(rest[1:21], "\x00"); string(mechanism) != "NULL" {
		return 0, fmt.Errorf("%w: it wants the security mechanism %q, and only NULL is supported", ErrIncompatible, mechanism)
	}
	ready := binary.BigEndian.AppendUint32([]byte("\x0bSocket-Type"), uint32(len(own)))
	if _, err := w.Write(commandFrame("READY", append(ready, own...))); err != nil {
		return 0, err
	}
	_, command, err := r.read()
	if err != nil {
		return 0, err
	}
	name, data, _ := cutShort(command)
	if name == "ERROR" {
		reason, _, _ := cutShort(data)
		return 0, fmt.Errorf("the peer refused the connection: %q", reason)
	}
	other, ok := property(data, "Socket-Type")
	if name != "READY" || !ok {
		return 0, fmt.Errorf("%w: expected READY with a socket type", errProtocol)
	}
	if major == 3 && rest[0] == 0 {
		return v30, checkPair(own, other)
	}
	return v31, checkPair(own, other)
}

func property(metadata []byte, want string) (string, bool) {
	for {
		name, rest, ok := cutShort(metadata)
		if !ok || len(rest) < 4 {
			return "", false
		}
		size, rest := binary.BigEndian.Uint32(rest), rest[4:]
		if uint64(size) > uint64(len(rest)) {
			return "", false
		}
		if strings.EqualFold(name, want) {
			return string(rest[:size]), true
		}
		metadata = rest[size:]
	}
}

func checkPair(own, other string) error {
	want := "PUB"
	if own == "PUB" {
		want = "SUB"
	}
	if strings.TrimPrefix(other, "X") == want {
		return nil
	}
	return fmt.Errorf("%w: it is a %.20q socket where a %s or X%[3]s is needed; are the two ports swapped?", ErrIncompatible, other, want)
}
