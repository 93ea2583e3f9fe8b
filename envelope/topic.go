package envelope

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// emptyWord stands for "", which not every broker can carry as a word.
const emptyWord = "%"

// Topic joins words into a topic. Whatever a word holds, it stays one word and
// matches no wildcard: blank space, control characters and . * # > + / $ % { }
// are written as %XX, and the empty word as a lone %. [Words] reverses it.
func Topic(words ...string) string {
	var b strings.Builder
	size := len(words)
	for _, w := range words {
		size += len(w)
	}
	b.Grow(size)
	for i, w := range words {
		if i > 0 {
			b.WriteByte('.')
		}
		if w == "" {
			b.WriteString(emptyWord)
		}
		for len(w) > 0 {
			r, n := utf8.DecodeRuneInString(w)
			if plain(r) {
				b.WriteString(w[:n])
			} else {
				for _, c := range []byte(w[:n]) {
					const hex = "0123456789ABCDEF"
					b.Write([]byte{'%', hex[c>>4], hex[c&15]})
				}
			}
			w = w[n:]
		}
	}
	return b.String()
}

func plain(r rune) bool {
	switch r {
	case '.', '*', '#', '>', '+', '/', '$', '%', '{', '}', ' ', utf8.RuneError:
		return false
	}
	return unicode.IsPrint(r)
}

// Words splits a topic into its words and undoes the escaping of [Topic].
// A % that starts no escape stands for itself. The empty topic has no words.
func Words(topic string) []string {
	if topic == "" {
		return nil
	}
	words := strings.Split(topic, ".")
	for i, w := range words {
		words[i] = unescape(w)
	}
	return words
}

func unescape(word string) string {
	if word == emptyWord {
		return ""
	}
	if !strings.Contains(word, "%") {
		return word
	}
	out := make([]byte, 0, len(word))
	for i := 0; i < len(word); i++ {
		if c, ok := escapeAt(word, i); ok {
			out = append(out, c)
			i += 2
		} else {
			out = append(out, word[i])
		}
	}
	return string(out)
}

func escapeAt(word string, i int) (byte, bool) {
	if word[i] != '%' || i+3 > len(word) {
		return 0, false
	}
	c, err := strconv.ParseUint(word[i+1:i+3], 16, 8)
	return byte(c), err == nil
}

// Match reports whether topic matches pattern, in which * is one word and a
// final # is zero or more.
func Match(pattern, topic string) bool {
	for pattern != "#" {
		if pattern == "" || topic == "" {
			return pattern == topic
		}
		var want, got string
		want, pattern, _ = strings.Cut(pattern, ".")
		got, topic, _ = strings.Cut(topic, ".")
		if want != "*" && want != got {
			return false
		}
	}
	return true
}

// CheckTopic returns an error unless topic means the same on every broker, as
// all that [Topic] returns does.
func CheckTopic(topic string) error {
	if topic == "" {
		return nil
	}
	for word := range strings.SplitSeq(topic, ".") {
		if err := checkWord(word); err != nil {
			return fmt.Errorf("topic %.300q %w; build it with envelope.Topic", topic, err)
		}
	}
	return nil
}

// CheckPattern is [CheckTopic] for a pattern.
func CheckPattern(pattern string) error {
	if pattern == "" {
		return nil
	}
	words := strings.Split(pattern, ".")
	for i, word := range words {
		if word == "*" || word == "#" && i == len(words)-1 {
			continue
		}
		if err := checkWord(word); err != nil {
			return fmt.Errorf("pattern %.300q %w; words are separated by dots, * is one whole word and a final # is zero or more", pattern, err)
		}
	}
	return nil
}

func checkWord(word string) error {
	if word == "" {
		return fmt.Errorf("has an empty word (written %s)", emptyWord)
	}
	if word == emptyWord {
		return nil
	}
	for i, r := range word {
		if _, escape := escapeAt(word, i); !escape && !plain(r) {
			_, size := utf8.DecodeRuneInString(word[i:])
			return fmt.Errorf("holds %q (written %s)", r, Topic(word[i:i+size]))
		}
	}
	return nil
}
