package mqtt

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/switchyard/switchyard/envelope"
)

const (
	// maxName is well under the protocol's 65,535 bytes, since the embedded
	// server stores a topic with additions and counts it against the payload.
	maxName = 8192
	// maxLevels is what Mosquitto takes before it drops the connection.
	maxLevels = 200
	// loneEmptyWord is the topic of one empty word, and also its MQTT name where
	// there is no prefix: a name cannot be empty.
	loneEmptyWord = "%"
)

// A namespace maps the topics of one channel to MQTT names and back.
type namespace struct {
	prefix     string // empty, or ends with a slash
	keepSpaces bool
}

// name returns the MQTT topic name for topic.
func (n namespace) name(topic string) (string, error) {
	var name string
	switch {
	case topic == "":
		if name = strings.TrimSuffix(n.prefix, "/"); name == "" {
			return "", errors.New("MQTT cannot carry an empty topic; give the message a topic or the channel an address")
		}
	case n.prefix == "" && (topic == loneEmptyWord || topic == "%25"):
		name = topic
	case simple(topic, '.'):
		name = n.prefix + strings.ReplaceAll(topic, ".", "/")
	default:
		words := envelope.Words(topic)
		for i, word := range words {
			words[i] = n.level(word, i)
		}
		name = n.prefix + strings.Join(words, "/")
	}
	return name, checkSize("topic", name)
}

// topic reverses name. It returns false for a name outside the channel.
func (n namespace) topic(name string) (string, bool) {
	rest, ok := strings.CutPrefix(name, n.prefix)
	switch {
	case !ok:
		return "", name+"/" == n.prefix
	case n.prefix == "" && (rest == loneEmptyWord || rest == "%25"):
		return rest, true
	case simple(rest, '/'):
		return strings.ReplaceAll(rest, "/", "."), true
	}
	levels := strings.Split(rest, "/")
	for i, level := range levels {
		// Only what we would have written is an escape: a device's 100%41 is text.
		if word, err := url.PathUnescape(level); err == nil && n.level(word, i) == level {
			levels[i] = word
		}
	}
	return envelope.Topic(levels...), true
}

// simple reports whether s is words that are spelled alike on both sides.
func simple(s string, separator byte) bool {
	last := separator
	for _, c := range []byte(s) {
		plain := c >= 'a' && c <= 'z' || c >= '0' && c <= '9' || c >= 'A' && c <= 'Z' || c == '-' || c == '_'
		if !plain && (c != separator || last == separator) {
			return false
		}
		last = c
	}
	return last != separator
}

// level spells the word at index i as an MQTT level. It leaves a word alone if
// it can, since devices know nothing of our escapes.
func (n namespace) level(word string, i int) string {
	// A name that starts with $ is the broker's own, and a lone * or > is a
	// wildcard inside the embedded server.
	reserved := word == "*" || word == ">" || i == 0 && n.prefix == "" && strings.HasPrefix(word, "$")
	if !reserved && !strings.ContainsFunc(word, n.forbidden) {
		if unescaped, err := url.PathUnescape(word); err != nil || unescaped == word {
			return word
		}
	}
	var level strings.Builder
	for at := 0; at < len(word); {
		r, size := utf8.DecodeRuneInString(word[at:])
		if r == '%' || n.forbidden(r) || reserved && at == 0 {
			for _, c := range []byte(word[at : at+size]) {
				fmt.Fprintf(&level, "%%%02X", c)
			}
		} else {
			level.WriteRune(r)
		}
		at += size
	}
	return level.String()
}

func (n namespace) forbidden(r rune) bool {
	return r == '/' || r == '+' || r == '#' || r == ' ' && !n.keepSpaces || r == utf8.RuneError || !unicode.IsPrint(r)
}

// checkName checks an MQTT topic name that a user wrote.
func checkName(what, name string) error {
	if strings.ContainsAny(name, "+#") {
		return fmt.Errorf("%s %.300q holds a wildcard; remove the + or #", what, name)
	}
	return checkFilter(what, name)
}

// checkFilter checks an MQTT topic filter that a user wrote.
func checkFilter(what, filter string) error {
	if filter == "" {
		return fmt.Errorf("%s is empty; write an MQTT topic such as pets/collar-7/status", what)
	}
	levels := strings.Split(filter, "/")
	for i, level := range levels {
		if strings.ContainsAny(level, "+#") && level != "+" && (level != "#" || i < len(levels)-1) {
			return fmt.Errorf("%s %.300q is no MQTT filter; + is one whole level and # the last", what, filter)
		}
	}
	return checkText(what, filter)
}

// checkText refuses what a broker would answer by dropping the connection.
func checkText(what, text string) error {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return fmt.Errorf("%s %.300q holds a character that is not printable; remove it", what, text)
	}
	return checkSize(what, text)
}

func checkSize(what, name string) error {
	if len(name) > maxName {
		return fmt.Errorf("%s %.60q... takes %d bytes on MQTT and the limit is %d; shorten it", what, name, len(name), maxName)
	}
	if levels := strings.Count(name, "/") + 1; levels > maxLevels {
		return fmt.Errorf("%s %.60q... has %d levels on MQTT and the limit is %d; use fewer words", what, name, levels, maxLevels)
	}
	return nil
}
