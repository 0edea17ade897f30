package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A Process is a program on a host that can be stopped and started again.
// Changes to Args and Env take effect at the next start.
type Process struct {
	Args []string
	Env  []string

	host *Host
	name string

	mu   sync.Mutex
	cmd  *exec.Cmd
	done chan struct{}
}

// Prepare describes a process without starting it. The name is for its log.
func (h *Host) Prepare(name string, argv ...string) *Process {
	p := &Process{Args: argv, host: h, name: h.Name + "-" + name}
	h.lab.mu.Lock()
	defer h.lab.mu.Unlock()
	h.lab.processes = append(h.lab.processes, p)
	return p
}

// Spawn starts a program in the background. It runs until stopped, or until the lab ends.
func (h *Host) Spawn(t T, name string, argv ...string) *Process {
	t.Helper()
	p := h.Prepare(name, argv...)
	p.Start(t)
	return p
}

func (p *Process) path(extension string) string {
	return filepath.Join(p.host.lab.Dir, p.name+extension)
}

// Start starts the process, which must not be running.
func (p *Process) Start(t T) {
	t.Helper()
	if p.Running() {
		t.Fatalf("%s is running already", p.name)
	}
	log, err := os.OpenFile(p.path(".log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(t, err)
	defer log.Close()
	cmd := p.host.Command(p.Args...)
	cmd.Env = append(cmd.Env, p.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	must(t, cmd.Start())
	must(t, os.WriteFile(p.path(".pid"), []byte(identity(cmd.Process.Pid)), 0o600))
	done := make(chan struct{})
	go func() {
		_ = cmd.Wait() // Wait reports the exit code.
		close(done)
	}()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cmd, p.done = cmd, done
}

func (p *Process) current() (*exec.Cmd, chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cmd, p.done
}

// Running reports whether the process has started and not yet ended.
func (p *Process) Running() bool {
	cmd, done := p.current()
	select {
	case <-done:
		return false
	default:
		return cmd != nil
	}
}

// PID returns the id of the last start.
func (p *Process) PID() int {
	cmd, _ := p.current()
	return cmd.Process.Pid
}

// Signal sends a signal to the process, if it runs.
func (p *Process) Signal(signal syscall.Signal) {
	if cmd, _ := p.current(); cmd != nil {
		_ = cmd.Process.Signal(signal)
	}
}

// Wait waits for the process to end and returns its exit code, or -1 if a signal ended it.
func (p *Process) Wait(t T) int {
	t.Helper()
	cmd, done := p.current()
	if cmd == nil {
		t.Fatalf("%s was never started", p.name)
		return -1
	}
	select {
	case <-done:
	case <-time.After(Patience):
		t.Fatalf("%s is still running after %v", p.name, Patience)
	}
	return cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM and waits.
func (p *Process) Stop(t T) {
	t.Helper()
	if p.Running() {
		p.Signal(syscall.SIGTERM)
		p.Wait(t)
	}
}

// Kill sends SIGKILL to the process and its children, as the end of a container does, and waits.
func (p *Process) Kill(t T) {
	t.Helper()
	killRecorded(p.path(".pid"))
	if p.Running() {
		p.Wait(t)
	}
}

// Restart is Stop and then Start.
func (p *Process) Restart(t T) {
	t.Helper()
	p.Stop(t)
	p.Start(t)
}

// Log returns what the process has printed, over all its starts.
func (p *Process) Log() string {
	log, _ := os.ReadFile(p.path(".log"))
	return string(log)
}

// Wrap puts a shell script in place of a tool, from the process's next start
// until the test ends. The script finds the real tool in $REAL.
func (p *Process) Wrap(t T, tool, script string) {
	t.Helper()
	original, err := exec.LookPath(tool)
	must(t, err)
	dir, err := os.MkdirTemp("", "edgelb-wrap") // The lab's own directory may be mounted noexec.
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	must(t, os.WriteFile(filepath.Join(dir, tool), fmt.Appendf(nil, "#!/bin/sh\nREAL='%s'\n%s\n", original, script), 0o700))
	path := os.Getenv("PATH")
	for _, entry := range p.Env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			path = value
		}
	}
	p.Env = append(p.Env, "PATH="+dir+":"+path)
}

// awaitReady polls check, and fails at once if the process ends meanwhile.
func (p *Process) awaitReady(t T, check func() error) {
	t.Helper()
	Within(t, 2*Patience, p.name+" is ready", func() error {
		if !p.Running() {
			t.Fatalf("%s has ended:\n%s", p.name, p.tail())
		}
		return check()
	})
}

func (p *Process) tail() string {
	const shown = 30
	lines := slices.Collect(strings.Lines(p.Log()))
	return strings.Join(lines[max(0, len(lines)-shown):], "")
}

// crash matches the start of a report by Go's runtime.
var crash = regexp.MustCompile(`(?m)^(WARNING: DATA RACE$|panic: |fatal error: )`)

// reportCrashes is needed because the kernel forwards on without an agent, so traffic does not tell.
func (l *Lab) reportCrashes(t T) {
	const shown = 6000
	programs := []*Process{l.Operator}
	for _, h := range l.selectHosts(func(*Host) bool { return true }) {
		programs = append(programs, h.Agent)
	}
	for _, p := range slices.DeleteFunc(programs, func(p *Process) bool { return p == nil }) {
		log := p.Log()
		if found := crash.FindAllStringIndex(log, -1); found != nil {
			t.Errorf("%s has reported %d panics or data races, the first:\n%.*s", p.name, len(found), shown, log[found[0][0]:])
		}
	}
}

// logProcesses shows the end of each log, but for a control plane that is still running.
func (l *Lab) logProcesses(t T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.processes {
		chatty := p == l.APIServer || p.Args[0] == "etcd"
		if tail := p.tail(); tail != "" && (!chatty || !p.Running()) {
			t.Logf("log of %s:\n%s", p.name, tail)
		}
	}
}
