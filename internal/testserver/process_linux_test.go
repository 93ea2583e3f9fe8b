package testserver_test

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/switchyard/switchyard/internal/testserver"
)

func TestServersDieWithTheTestBinary(t *testing.T) {
	if os.Getenv("BE_THE_VICTIM") != "" {
		fmt.Println("serving", testserver.SharedRedis(t).Addr())
		time.Sleep(testserver.Patience) // until killed
		return
	}
	testserver.Program(t, "redis-server")
	victim := testserver.Run(t, testserver.Command([]string{"BE_THE_VICTIM=1"}, os.Args[0], "-test.run=^"+t.Name()+"$"))
	addr := strings.TrimPrefix(victim.WaitLine(t, "serving"), "serving ")
	conn, err := net.Dial("tcp", addr)
	check(t, err)
	defer conn.Close()
	victim.Kill()
	if err := receive(conn, testserver.Patience/2); err == nil || os.IsTimeout(err) {
		t.Errorf("the server outlived its test: %v", err)
	}
}

func TestAMissingProgramSkipsUnlessServersAreRequired(t *testing.T) {
	if os.Getenv("BE_THE_VICTIM") != "" {
		testserver.Program(t, "no-such-server")
		return
	}
	for required, want := range map[string]string{"": "skipped 1 tests that need no-such-server", "1": "--- FAIL"} {
		env := []string{"BE_THE_VICTIM=1", "SWITCHYARD_REQUIRE_SERVERS=" + required}
		testserver.Run(t, testserver.Command(env, os.Args[0], "-test.run=^"+t.Name()+"$")).WaitLine(t, want)
	}
}

func TestBuiltProgramsReportOutputAndStatus(t *testing.T) {
	t.Parallel()
	p := testserver.Run(t, testserver.Command(nil, testserver.Build(t, "./testdata/polite")))
	p.WaitLine(t, "ready")
	if status := p.Stop(t); status != 3 || p.Output() != "ready\nbye" {
		t.Errorf("status %d, output %q", status, p.Output())
	}
}
