// Package yamlconf decodes a YAML or JSON file into structs, strictly, and
// reports every mistake at once with its line, its cause and the way out.
// Errors quote keys but never the value of a text field, which may be a secret.
package yamlconf

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Limits on a file. Aliases count each time that they are used.
const (
	MaxBytes  = 4 << 20
	maxValues = 1 << 20
	maxDepth  = 32
)

// A File remembers where each key stood, for errors that are found later.
type File struct {
	name   string
	lines  map[string]int
	failed map[string]bool
}

// Decode reads data into the struct that target points to, by its yaml tags.
// A field tagged ",blocks", a slice of an interface that [*Block] implements,
// collects the mappings whose keys are no field. The File is nil only if
// nothing could be decoded.
func Decode[T any](name string, data []byte, target *T) (*File, error) {
	return DecodeWith(Options{}, name, data, target)
}

// Options change how a file is read. They do not reach into a [Block].
type Options struct {
	// Env holds variables that take the place of the environment's.
	Env map[string]string
	// Skip picks keys whose values are left unread, and so need no variables.
	Skip func(path []string) bool
}

// DecodeWith is [Decode] with options.
func DecodeWith[T any](options Options, name string, data []byte, target *T) (*File, error) {
	f := &File{name: name, lines: map[string]int{}, failed: map[string]bool{}}
	if len(data) > MaxBytes {
		return nil, fmt.Errorf("%s: the file is over the limit of %d MiB", name, MaxBytes>>20)
	}
	var doc yaml.Node
	parser := yaml.NewDecoder(bytes.NewReader(respellJSON(data)))
	if err := parser.Decode(&doc); errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s: the file is empty", name)
	} else if err != nil {
		return nil, f.syntaxError(data, err)
	}
	var second yaml.Node
	if err := parser.Decode(&second); err == nil && second.Content[0].Tag != "!!null" {
		return nil, fmt.Errorf("%s:%d: a second document starts here; keep everything in one", name, second.Line)
	} else if err != nil && !errors.Is(err, io.EOF) {
		return nil, f.syntaxError(data, err)
	}
	d := decoder{Options: options, file: f}
	d.value(doc.Content[0], reflect.ValueOf(target).Elem(), nil)
	return f, errors.Join(d.errs...)
}

var jsonString = regexp.MustCompile(`"(?:\\.|[^"\\])*"`)

// respellJSON keeps a JSON file's lines, but writes its strings as YAML does:
// the parser knows neither \/ nor surrogate pairs, which JSON writers emit.
func respellJSON(data []byte) []byte {
	if !json.Valid(bytes.TrimPrefix(data, []byte("\ufeff"))) {
		return data
	}
	return jsonString.ReplaceAllFunc(data, func(quoted []byte) []byte {
		var text string
		_ = json.Unmarshal(quoted, &text) // the file is valid
		return []byte(strconv.Quote(text))
	})
}

var (
	syntaxLine = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	tabIndent  = regexp.MustCompile(`^ *\t\s*[^\s#]`)
)

func (f *File) syntaxError(data []byte, err error) error {
	text := err.Error()
	line := 1
	if m := syntaxLine.FindStringSubmatch(text); m != nil {
		text = text[len(m[0]):]
		if n, err := strconv.Atoi(m[1]); err == nil {
			line = n
		}
	}
	// JSON may be indented with tabs, so they are only the cause in YAML.
	if !bytes.HasPrefix(bytes.TrimLeft(data, "\ufeff \t\r\n"), []byte("{")) {
		if i := slices.IndexFunc(bytes.Split(data, []byte("\n")), tabIndent.Match); i >= 0 {
			return fmt.Errorf("%s:%d: the line is indented with a tab; YAML takes only spaces", f.name, i+1)
		}
	}
	if strings.HasPrefix(text, "unknown anchor") { // the parser would quote what may be a password
		return fmt.Errorf("%s: a value starts with * but names no anchor; put it in quotes", f.name)
	}
	return fmt.Errorf("%s:%d: %s; put a value in quotes if it starts with @ * & %% or holds \": \", or holds ${...} inside [] or {}", f.name, line, text)
}

// Locate puts the key at path, and its file and line, in front of err. It uses
// the nearest key above that the file has. It returns nil where Decode has
// already reported that key, since err then only follows from that. A nil File,
// as for a configuration built in Go, gives the key alone.
func (f *File) Locate(err error, path ...string) error {
	key := printable(path)
	if f == nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	line := 1
	for i := range path {
		at := join(path[:i+1])
		if f.failed[at] {
			return nil
		}
		if n, ok := f.lines[at]; ok {
			line = n
		}
	}
	return fmt.Errorf("%s:%d: %s: %w", f.name, line, key, err)
}

func join(path []string) string { return strings.Join(path, "\x00") }

func printable(path []string) string {
	quoted := strconv.Quote(strings.Join(path, "."))
	return quoted[1 : len(quoted)-1]
}

// A Block is a mapping whose meaning only a driver knows.
type Block struct {
	file *File
	path []string
	node *yaml.Node
}

// Driver returns the block's key.
func (b *Block) Driver() string { return b.path[len(b.path)-1] }

// Decode reads the block into the struct that target points to.
func (b *Block) Decode(target any) error {
	// A file of its own, since drivers decode concurrently.
	d := decoder{file: &File{name: b.file.name, lines: map[string]int{}, failed: map[string]bool{}}}
	d.value(b.node, reflect.ValueOf(target).Elem(), b.path)
	return errors.Join(d.errs...)
}

// Has reports whether the file has the key at path.
func (f *File) Has(path ...string) bool { return f != nil && f.lines[join(path)] > 0 }
