package envelope_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/switchyard/switchyard/envelope"
)

func TestTopicEscapesWhatSomeBrokerWouldMisread(t *testing.T) {
	for want, words := range map[string][]string{
		"":                               nil,
		"vitals.collar-7.reading":        {"vitals", "collar-7", "reading"},
		"collar%2E7%20é":                 {"collar.7 é"},
		"%2A.%23.%3E.%2B.%2F.%24.%7B%7D": {"*", "#", ">", "+", "/", "$", "{}"},
		"%.a.%":                          {"", "a", ""},
		"%25.%2541":                      {"%", "%41"},
		"%00%0A%7F.%FF.%C2%A0.%EF%BF%BD": {"\x00\n\x7f", "\xff", "\u00a0", "\ufffd"},
		"猫.🐕":                            {"猫", "🐕"},
	} {
		if got := envelope.Topic(words...); got != want {
			t.Errorf("Topic(%q) = %q, want %q", words, got, want)
		}
		if got := envelope.Words(want); !slices.Equal(got, words) {
			t.Errorf("Words(%q) = %q, want %q", want, got, words)
		}
	}
}

func TestAPercentThatStartsNoEscapeIsText(t *testing.T) {
	want := []string{"100%", "%4", "%zz", "%+1", "%.", ""}
	if got := envelope.Words("100%.%4.%zz.%+1.%%2e."); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		pattern  string
		yes, not []string
	}{
		{"#", []string{"", "a", "a.b", "%"}, nil},
		{"", []string{""}, []string{"a", "%"}},
		{"*", []string{"a", "%", "a%2Eb"}, []string{"", "a.b"}},
		{"a.#", []string{"a", "a.b", "a.b.c"}, []string{"", "ab", "b.a"}},
		{"a.*.c", []string{"a.b.c", "a.%.c"}, []string{"a.c", "a.b", "a.b.b.c", "a.b.c.d"}},
		{"*.#", []string{"a", "a.b"}, []string{""}},
		{"a.%2A", []string{"a.%2A"}, []string{"a.b", "A.%2A"}},
	} {
		for _, topic := range slices.Concat(c.yes, c.not) {
			if got, want := envelope.Match(c.pattern, topic), slices.Contains(c.yes, topic); got != want {
				t.Errorf("Match(%q, %q) = %t, want %t", c.pattern, topic, got, want)
			}
		}
	}
}

func TestChecksSayWhatIsWrong(t *testing.T) {
	for _, c := range []struct{ text, asTopic, asPattern string }{
		{"", "", ""},
		{"a.%.é.%2E", "", ""},
		{"a.*.#", `holds '*' (written %2A)`, ""},
		{"a.#.b", `holds '#'`, "a final # is zero or more"},
		{"a*", `holds '*'`, "* is one whole word"},
		{"a..b", "empty word", "empty word"},
		{"a.", "empty word", "empty word"},
		{"pets/+", `holds '/' (written %2F)`, "separated by dots"},
		{"a b", `holds ' ' (written %20)`, `holds ' '`},
		{"a\nb", `"a\nb" holds '\n'`, `holds '\n'`},
		{"100%", `holds '%' (written %25)`, `holds '%'`},
		{"a\xff", `(written %FF)`, `(written %FF)`},
	} {
		wantError(t, "CheckTopic of "+c.text, envelope.CheckTopic(c.text), c.asTopic)
		wantError(t, "CheckPattern of "+c.text, envelope.CheckPattern(c.text), c.asPattern)
	}
	if err := envelope.CheckTopic(strings.Repeat(" ", 1<<20)); err == nil || len(err.Error()) > 500 {
		t.Errorf("a huge topic gives %.600v; want a short error", err)
	}
}

// wantError checks that err holds text, or is nil if text is empty.
func wantError(t *testing.T, what string, err error, text string) {
	t.Helper()
	if (err == nil) != (text == "") || err != nil && !strings.Contains(err.Error(), text) {
		t.Errorf("%s: the error is %v, want %q", what, err, text)
	}
}

var anyWord = rapid.OneOf(
	rapid.String(),
	rapid.StringMatching(`[a%2E.*#>+/$ ]{0,5}`),
	rapid.Map(rapid.SliceOfN(rapid.Byte(), 0, 5), func(b []byte) string { return string(b) }),
)

func checkWords(t interface{ Fatalf(string, ...any) }, words []string) {
	topic := envelope.Topic(words...)
	if back := envelope.Words(topic); !slices.Equal(back, words) {
		t.Fatalf("%q became %q and came back as %q", words, topic, back)
	}
	if envelope.CheckTopic(topic) != nil || envelope.CheckPattern(topic) != nil || strings.ContainsAny(topic, "*#>+/$ \t\r\n\x00") {
		t.Fatalf("%q became %q, which is not safe on every broker", words, topic)
	}
}

func TestAnyWordsSurviveATopic(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { checkWords(t, rapid.SliceOfN(anyWord, 0, 5).Draw(t, "words")) })
}

func TestATopicAsAPatternMatchesOnlyItself(t *testing.T) {
	words := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "", "*", "#", "a.a"}), 0, 2)
	rapid.Check(t, func(t *rapid.T) {
		a, b := words.Draw(t, "a"), words.Draw(t, "b")
		if got := envelope.Match(envelope.Topic(a...), envelope.Topic(b...)); got != slices.Equal(a, b) {
			t.Fatalf("%q matches %q: %t", a, b, got)
		}
	})
}

// matchByRegexp is a second opinion on Match, for a valid pattern and topic.
func matchByRegexp(pattern, topic string) bool {
	dotted := func(s string) string { return strings.TrimSuffix("."+s, ".") }
	wildcards := strings.NewReplacer(`\.\*`, `\.[^.]+`, `\.#`, `(\.[^.]+)*`)
	return regexp.MustCompile("^" + wildcards.Replace(regexp.QuoteMeta(dotted(pattern))) + "$").MatchString(dotted(topic))
}

func TestMatchAgreesWithARegularExpression(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern := rapid.StringMatching(`([ab*]\.){0,2}[ab*#]|`).Draw(t, "pattern")
		topic := rapid.StringMatching(`([ab]\.){0,2}[ab]|`).Draw(t, "topic")
		if got := envelope.Match(pattern, topic); got != matchByRegexp(pattern, topic) {
			t.Fatalf("Match(%q, %q) = %t", pattern, topic, got)
		}
	})
}

func FuzzTopic(f *testing.F) {
	f.Add("a.*.#", "a.%2E.%")
	f.Add("%", "..%4\xff")
	f.Fuzz(func(t *testing.T, pattern, topic string) {
		checkWords(t, []string{pattern, topic})
		checkWords(t, envelope.Words(topic))
		got := envelope.Match(pattern, topic)
		valid := envelope.CheckPattern(pattern) == nil && envelope.CheckTopic(topic) == nil
		if valid && len(pattern) < 1000 && got != matchByRegexp(pattern, topic) {
			t.Fatalf("Match(%q, %q) = %t", pattern, topic, got)
		}
	})
}
