package testserver

import (
	"os"
	"os/exec"
)

func tieToParent(*exec.Cmd) {}

func killGroup(p *os.Process) { _ = p.Kill() }

func unprivileged(cmd *exec.Cmd) *exec.Cmd { return cmd }
