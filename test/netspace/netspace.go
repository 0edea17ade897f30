// Package netspace gives a package's tests empty network namespaces, for what
// needs a real kernel but not the whole lab.
package netspace

import (
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// Space is a network namespace that one thread holds. It ends with the test.
type Space struct {
	calls  chan func()
	thread int
}

// New makes a namespace with its loopback device up.
func New(t testing.TB) *Space {
	t.Helper()
	s := &Space{calls: make(chan func())}
	entered := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		s.thread = unix.Gettid()
		err := unix.Unshare(unix.CLONE_NEWNET)
		if entered <- err; err == nil {
			for call := range s.calls {
				call()
			}
		}
	}()
	if err := <-entered; err != nil {
		t.Fatalf("making a network namespace needs root: %v", err)
	}
	t.Cleanup(func() { close(s.calls) })
	s.IP(t, "link set lo up")
	return s
}

// Do runs f inside. Sockets that it opens stay there; goroutines that it starts are outside.
func (s *Space) Do(f func() error) error {
	result := make(chan error)
	s.calls <- func() { result <- f() }
	return <-result
}

// Run runs a program inside, which must succeed.
func (s *Space) Run(t testing.TB, input string, argv ...string) string {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin = strings.NewReader(input)
	var output []byte
	if err := s.Do(func() (err error) { output, err = cmd.CombinedOutput(); return err }); err != nil {
		t.Fatalf("%s: %v: %s%s", cmd, err, output, input)
	}
	return string(output)
}

// IP runs lines through ip(8).
func (s *Space) IP(t testing.TB, lines ...string) {
	t.Helper()
	s.Run(t, strings.Join(lines, "\n")+"\n", "ip", "-batch", "-")
}

// Link joins two namespaces by a veth pair, up and with the same name at both ends.
func Link(t testing.TB, name string, a, b *Space) {
	t.Helper()
	a.IP(t, fmt.Sprintf("link add name %s up type veth peer name %[1]s netns %d", name, b.thread))
	b.IP(t, "link set "+name+" up")
}
