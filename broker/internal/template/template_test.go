package template

import (
	"slices"
	"testing"

	"github.com/switchyard/switchyard/envelope"
)

func TestWordsAreFilledIn(t *testing.T) {
	for _, c := range []struct{ match, topic, template, want string }{
		{"{device}.vitals", "c-1.vitals", "vitals.{device}.reading", "vitals.c-1.reading"},
		{"{a}.*.{b}", "x.y.z", "{b}-{a}", "z-x"},
		{"{device}.#", "a%2Eb.c.d", "pets.{device}.#", "pets.a%2Eb.c.d"},
		{"old.#", "old", "new.#", "new"},
		{"old.#", "old.a", "#", "a"},
		{"{a}.{b}", "%7Bb%7D.x", "{a}", "%7Bb%7D"},
	} {
		p, err := Parse(c.match)
		if err != nil || p.CheckTopic(c.template) != nil {
			t.Fatalf("%+v: %v, %v", c, err, p.CheckTopic(c.template))
		}
		if words, ok := p.Match(c.topic); !ok || words.Topic(c.template) != c.want {
			t.Errorf("%+v: matched %v, got %q", c, ok, words.Topic(c.template))
		}
	}
}

func TestMistakesAreRefused(t *testing.T) {
	for _, match := range []string{"{a}.{a}", "x{a}", "#.a", "pets/{id}", "{}"} {
		if _, err := Parse(match); err == nil {
			t.Errorf("the pattern %q was accepted", match)
		}
	}
	p, _ := Parse("{a}.b")
	for _, topic := range []string{"{c}", "x.#", "x.*", "a..b"} {
		if p.CheckTopic(topic) == nil {
			t.Errorf("the topic %q was accepted", topic)
		}
	}
}

func FuzzAnAcceptedTemplateGivesAGoodTopic(f *testing.F) {
	f.Add("{a}.#", "x.{a}.#", "one two", "")
	f.Add("{a}.{b}", "%7Bc%7D.{b}", "*", "#")
	f.Fuzz(func(t *testing.T, match, template, first, second string) {
		p, err := Parse(match)
		if err != nil || p.CheckTopic(template) != nil {
			return
		}
		words, ok := p.Match(envelope.Topic(first, second))
		if !ok {
			return
		}
		if topic := words.Topic(template); envelope.CheckTopic(topic) != nil || !slices.Equal(words.words, []string{first, second}) {
			t.Errorf("got %q from %q", topic, words.words)
		}
	})
}
