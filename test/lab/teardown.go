package lab

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	namespaceDir = "/run/netns/"
	// reaperVariable turns any program that links this package into the reaper of the named lab.
	reaperVariable = "EDGELB_LAB_REAP"
)

// Dir returns the directory of the named lab. It exists while the lab does.
func Dir(name string) string { return "/run/edgelb-" + name }

// NamespaceOf returns the name that `ip netns` knows a lab's host by.
func NamespaceOf(lab, host string) string { return lab + "." + host }

// The reaper waits for its standard input to close, which the kernel does
// however the lab's owner ends: by a panic, a timeout or a signal.
func init() {
	name := os.Getenv(reaperVariable)
	if name == "" {
		return
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	if Down(name) != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

// claim reserves the lab's name and starts its reaper. release removes the lab.
func (l *Lab) claim() (release func() error, err error) {
	name := l.Options.Name
	if err := os.Mkdir(Dir(name), 0o755); err != nil {
		return nil, fmt.Errorf("lab %s cannot start: %w", name, err)
	}
	reaper := exec.Command("/proc/self/exe")
	reaper.Env = append(os.Environ(), reaperVariable+"="+name)
	reaper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	reapersEnd, lifeline, err := os.Pipe()
	if err == nil {
		defer reapersEnd.Close()
		reaper.Stdin, l.lifeline = reapersEnd, lifeline
		err = reaper.Start()
	}
	if err != nil {
		return nil, errors.Join(err, Down(name))
	}
	return func() error {
		err := Down(name)
		_ = reaper.Process.Kill()
		_ = lifeline.Close()
		_ = reaper.Wait()
		return err
	}, nil
}

// Down removes the named lab's processes, namespaces, mounts and files. It may be
// repeated, and run by any process.
func Down(name string) error {
	records, _ := filepath.Glob(Dir(name) + "/*.pid")
	for _, record := range records {
		killRecorded(record)
	}
	namespaces, _ := filepath.Glob(namespaceDir + NamespaceOf(name, "*"))
	errs := []error{killInhabitants(namespaces)}
	bpfRoots, _ := filepath.Glob(Dir(name) + "/*" + bpfSuffix)
	for _, path := range append(namespaces, bpfRoots...) {
		errs = append(errs, removeMount(path))
	}
	return errors.Join(append(errs, os.RemoveAll(Dir(name)))...)
}

// removeMount removes the mount point too, which ends the copies in other mount namespaces.
func removeMount(path string) error {
	_ = unix.Unmount(path, unix.MNT_DETACH) // If this fails, so does the removal.
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// identity tells a process from a later one with the same id.
func identity(pid int) string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	const startTime = 19 // counted from the field after the command's name
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) <= startTime {
		return ""
	}
	return fmt.Sprintf("%d %s", pid, fields[startTime])
}

func killRecorded(path string) {
	record, _ := os.ReadFile(path)
	id, _, _ := strings.Cut(string(record), " ")
	if pid, err := strconv.Atoi(id); err == nil && pid > 1 && identity(pid) == string(record) {
		_ = unix.Kill(-pid, unix.SIGKILL)
	}
}

// killInhabitants ends what still lives in the lab's namespaces, such as a
// command that `lab exec` left in the background, and waits until it is gone.
func killInhabitants(namespaces []string) error {
	var ours []os.FileInfo
	for _, path := range namespaces {
		if info, err := os.Stat(path); err == nil {
			ours = append(ours, info)
		}
	}
	for deadline := time.Now().Add(Patience); ; time.Sleep(10 * time.Millisecond) {
		pids := inhabitants(ours)
		if len(pids) == 0 {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("processes %v do not end", pids)
		}
		for _, pid := range pids {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
}

func inhabitants(namespaces []os.FileInfo) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == os.Getpid() {
			continue
		}
		home, err := os.Stat("/proc/" + entry.Name() + "/ns/net")
		for _, namespace := range namespaces {
			if err == nil && os.SameFile(home, namespace) {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}
