// Package isolate runs a package's tests in a network namespace of their own.
package isolate

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
)

const insideVariable = "EDGELB_TEST_ISOLATED"

// Main is the body of a TestMain. It starts the test binary again in a new
// namespace that has only a loopback device, so that every goroutine is inside.
func Main(m *testing.M) {
	if os.Getenv(insideVariable) != "" {
		loopback := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}
		if err := netlink.LinkSetUp(loopback); err != nil {
			fail(err)
		}
		os.Exit(m.Run())
	}
	command := exec.Command("/proc/self/exe", os.Args[1:]...)
	command.Env = append(os.Environ(), insideVariable+"=1")
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	command.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	err := command.Run()
	if _, ran := errors.AsType[*exec.ExitError](err); ran {
		os.Exit(1)
	} else if err != nil {
		fail(err)
	}
}

func fail(err error) {
	fmt.Fprintln(os.Stderr, "these tests need root, to make a network namespace:", err)
	os.Exit(1)
}
