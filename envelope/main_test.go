package envelope_test

import (
	"flag"
	"log"
	"testing"
)

// The properties draw the same cases on every run, unless -rapid.seed says otherwise.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}
