package console

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"
	"unicode"
)

const (
	maxField = 256
	maxError = 400
	hidden   = "•••"
)

var (
	urlPassword     = regexp.MustCompile(`(://[^\s/:@]*:)[^\s/]*@`)
	settingPassword = regexp.MustCompile(`(?i)((?:password|passwd|pwd|secret|token|api_?key)=)('[^']*'|"[^"]*"|[^\s&;"]+)`)
	secretName      = regexp.MustCompile(`(?i)password|passwd|secret|token|authorization|cookie|credential|api[-_]?key`)
)

// redact hides the passwords of the URLs and connection strings that handlers' errors tend to quote.
func redact(text string) string {
	if strings.Contains(text, "://") {
		text = urlPassword.ReplaceAllString(text, "${1}"+hidden+"@")
	}
	if strings.Contains(text, "=") {
		text = settingPassword.ReplaceAllString(text, "${1}"+hidden)
	}
	return text
}

// clip returns at most about limit bytes, in memory of their own.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return strings.Clone(text)
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

// pattern is what the errors of one cause have in common: the first line,
// with … for each word that holds a digit, as ids, addresses and amounts do.
// A number that is called a status or a code is the cause, and stays.
func pattern(reason string) string {
	rest, _, _ := strings.Cut(strings.TrimSpace(reason), "\n")
	var out strings.Builder
	var previous string
	for rest != "" && out.Len() <= maxError {
		word := leading(rest, true)
		gap := leading(rest[len(word):], false)
		rest = rest[len(word)+len(gap):]
		if strings.ContainsFunc(word, unicode.IsDigit) && (len(word) > 5 || !namesCode(previous)) {
			word = "…"
		}
		out.WriteString(word)
		out.WriteString(gap)
		previous = word
	}
	return clip(strings.TrimSpace(out.String()), maxError)
}

// leading returns the run of word characters, or of others, at the start of text.
func leading(text string, word bool) string {
	end := strings.IndexFunc(text, func(r rune) bool {
		return word != (unicode.IsLetter(r) || unicode.IsDigit(r) || r == '-' || r == '_' || r == '.')
	})
	if end < 0 {
		return text
	}
	return text[:end]
}

func namesCode(word string) bool {
	switch strings.ToLower(word) {
	case "status", "code", "http", "sqlstate", "errno":
		return true
	}
	return false
}

// digest makes a name that is safe in a URL, whatever bytes it stands for.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:12])
}
