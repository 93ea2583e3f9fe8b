package chaos_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/switchyard/switchyard/internal/chaos"
	"github.com/switchyard/switchyard/internal/testserver"
)

// A process is an actor through all its restarts, with its journal.
type process struct {
	run  *run
	role chaos.Role
	*testserver.Process

	file    *os.File
	reader  *bufio.Reader
	partial string
	notes   map[string][]int // the numbers under each kind
	times   map[string][]time.Time
}

func (r *run) spawn(role chaos.Role) *process {
	role.Journal, role.Keys, role.Sabotage = filepath.Join(r.TempDir(), "journal"), r.keys, r.sabotage
	file, err := os.Create(role.Journal)
	r.must(err)
	r.Cleanup(func() { file.Close() })
	p := &process{run: r, role: role, file: file, reader: bufio.NewReader(file), notes: map[string][]int{}, times: map[string][]time.Time{}}
	p.start()
	r.await("an actor is ready", func() bool { return len(p.read().times[chaos.NoteReady]) > 0 })
	return p
}

func (p *process) start() {
	if tried := p.read().notes[chaos.NoteTrying]; len(tried) > 0 {
		p.role.First = slices.Max(tried) + p.role.Step
	}
	orders, err := json.Marshal(p.role)
	p.run.must(err)
	p.Process = testserver.Run(p.run, testserver.Command(nil, testserver.Build(p.run, "./actor"), string(orders)))
}

func (p *process) exited() bool {
	select {
	case <-p.Done():
		return true
	default:
		return false
	}
}

func (p *process) restart(politely bool, meanwhile func()) {
	if politely {
		p.Stop(p.run)
	} else {
		p.Kill()
	}
	p.checkOutput()
	meanwhile()
	p.start()
}

func (p *process) checkOutput() {
	if out := p.Output(); strings.Contains(out, "DATA RACE") || strings.Contains(out, "\ngoroutine ") {
		p.run.Errorf("an actor crashed:\n%s", out)
	}
}

// read takes in what the journal has gained.
func (p *process) read() *process {
	for {
		text, err := p.reader.ReadString('\n')
		if p.partial += text; err != nil {
			return p
		}
		fields := strings.Fields(p.partial)
		p.partial = ""
		for i, field := range fields[1:] {
			n, err := strconv.Atoi(field)
			if err != nil {
				p.run.must(fmt.Errorf("the journal has the line %q", fields))
			}
			if kind := fields[0]; i == 0 {
				p.times[kind] = append(p.times[kind], time.Unix(0, int64(n)))
			} else {
				p.notes[kind] = append(p.notes[kind], n)
			}
		}
	}
}

// firstFlow returns when any of processes first had service after since.
func firstFlow(processes []*process, since time.Time) (first time.Time, ok bool) {
	for _, p := range processes {
		times := p.read().times[chaos.NoteFlowing]
		if i, _ := slices.BinarySearchFunc(times, since, time.Time.Compare); i < len(times) && (!ok || times[i].Before(first)) {
			first, ok = times[i], true
		}
	}
	return first, ok
}
