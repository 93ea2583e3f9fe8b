// Package template matches topics against patterns with named words, such as
// "{device}.vitals", and fills those words into other topics and texts.
package template

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/switchyard/switchyard/envelope"
)

var placeholder = regexp.MustCompile(`\{\w+\}`)

const rest = "#"

// A Pattern is a topic pattern in which {name} is a * with a name.
type Pattern struct {
	plain  string
	places map[string]int // of each {name}, and of a final #
}

// Parse reads a pattern.
func Parse(text string) (*Pattern, error) {
	p := &Pattern{places: map[string]int{}}
	words := strings.Split(text, ".")
	for i, word := range words {
		if _, twice := p.places[word]; twice && word != rest {
			return nil, fmt.Errorf("%s stands twice; give each word a name of its own", word)
		}
		if word != "" && placeholder.FindString(word) == word {
			p.places[word], words[i] = i, "*"
		} else if word == rest {
			p.places[word] = i
		}
	}
	p.plain = strings.Join(words, ".")
	return p, envelope.CheckPattern(p.plain)
}

// CheckText returns an error if text has a name that p lacks.
func (p *Pattern) CheckText(text string) error {
	for _, name := range placeholder.FindAllString(text, -1) {
		if _, ok := p.places[name]; !ok {
			return fmt.Errorf("%s is not in match; add it there", name)
		}
	}
	return nil
}

// CheckTopic returns an error unless topic always fills in to a good one.
func (p *Pattern) CheckTopic(topic string) error {
	if head, ok := cutRest(topic); ok {
		if _, has := p.places[rest]; !has {
			return fmt.Errorf("%s is not in match; add it there", rest)
		}
		topic = head
	}
	if err := p.CheckText(topic); err != nil {
		return err
	}
	return envelope.CheckTopic(placeholder.ReplaceAllString(topic, "word"))
}

func cutRest(topic string) (string, bool) {
	if topic == rest {
		return "", true
	}
	return strings.CutSuffix(topic, "."+rest)
}

// Words are the words of a topic that matched.
type Words struct {
	pattern *Pattern
	words   []string
}

// Match takes topic apart, if it matches.
func (p *Pattern) Match(topic string) (Words, bool) {
	if !envelope.Match(p.plain, topic) {
		return Words{}, false
	}
	return Words{p, envelope.Words(topic)}, true
}

// Text fills in the words as they were sent, unescaped.
func (w Words) Text(text string) string {
	return placeholder.ReplaceAllStringFunc(text, func(name string) string { return w.words[w.pattern.places[name]] })
}

// Topic fills in the words so that each stays within one word.
func (w Words) Topic(topic string) string {
	head, hasRest := cutRest(topic)
	escaped := placeholder.ReplaceAllStringFunc(head, func(name string) string {
		if word := w.words[w.pattern.places[name]]; word != "" {
			return envelope.Topic(word)
		}
		return ""
	})
	words := envelope.Words(escaped)
	if head != "" && escaped == "" {
		words = []string{""}
	}
	if hasRest {
		words = append(words, w.words[w.pattern.places[rest]:]...)
	}
	return envelope.Topic(words...)
}
