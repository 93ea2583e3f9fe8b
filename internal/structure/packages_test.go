package structure

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const (
	module = "github.com/switchyard/switchyard"
	root   = "../.."
)

var update = flag.Bool("update", false, "rewrite the generated files")

type pkg struct {
	ImportPath, Name, Dir, Export, Doc string
	GoFiles, Imports, Deps             []string
}

func (p pkg) path() string { return strings.TrimPrefix(p.ImportPath, module+"/") }

// public reports whether users can import p.
func (p pkg) public() bool {
	return strings.HasPrefix(p.ImportPath, module) && p.Name != "main" && len(p.GoFiles) > 0 && !slices.Contains(strings.Split(p.path(), "/"), "internal")
}

func list(t *testing.T, args ...string) (all []pkg) {
	t.Helper()
	cmd := exec.Command("go", append([]string{"list", "-json=ImportPath,Name,Dir,Export,Doc,GoFiles,Imports,Deps"}, args...)...)
	cmd.Dir, cmd.Stderr = root, t.Output()
	out, err := cmd.Output()
	must(t, err)
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p pkg
		must(t, decoder.Decode(&p))
		all = append(all, p)
	}
	return all
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(root + "/" + path)
	must(t, err)
	return string(data)
}
