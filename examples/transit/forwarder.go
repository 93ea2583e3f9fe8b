package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/switchyard/switchyard/transport/zeromq"
)

type forwarderCommand struct {
	In  string `default:"127.0.0.1:5566" help:"Address for publishers."`
	Out string `default:"127.0.0.1:5567" help:"Address for subscribers."`
	// Tethered ties a child of the demo to it, however the demo ends.
	Tethered bool `hidden:""`
}

func (f *forwarderCommand) Run(ctx context.Context) error {
	forwarder, err := zeromq.StartForwarder(ctx, zeromq.ForwarderOptions{In: f.In, Out: f.Out})
	if err != nil {
		return err
	}
	announce(forwarder.URL())
	if f.Tethered {
		_, _ = io.Copy(io.Discard, os.Stdin) // it ends, one way or another, with the parent
	} else {
		<-ctx.Done()
	}
	return forwarder.Close(context.WithoutCancel(ctx))
}

// A child is a forwarder in a process of its own, so that it can be killed in earnest.
type child struct {
	cmd *exec.Cmd
	url string
}

func startChild() (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	c := &child{cmd: exec.Command(self, "forwarder", "--tethered", "--in", "127.0.0.1:0", "--out", "127.0.0.1:0")}
	c.cmd.Stderr = os.Stderr
	if _, err := c.cmd.StdinPipe(); err != nil { // cmd holds it open
		return nil, err
	}
	out, err := c.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := c.cmd.Start(); err != nil {
		return nil, err
	}
	line, err := bufio.NewReader(out).ReadString('\n')
	if err != nil {
		c.kill()
		return nil, fmt.Errorf("it ended before it was ready: %w", err)
	}
	c.url = strings.TrimSpace(strings.TrimPrefix(line, readyPrefix))
	return c, nil
}

// kill is kill -9. It returns once the process is gone, and may be called again.
func (c *child) kill() {
	_ = c.cmd.Process.Kill()
	_ = c.cmd.Wait()
}
