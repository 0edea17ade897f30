package lab

import (
	"os"

	"golang.org/x/sys/unix"
)

const bpfSuffix = ".bpf"

// BPFRoot returns a node's own BPF file system, which outlives its agents.
func (h *Host) BPFRoot() string { return h.lab.Dir + "/" + h.Name + bpfSuffix }

func (h *Host) mountBPF(t T) {
	t.Helper()
	must(t, os.Mkdir(h.BPFRoot(), 0o700))
	if err := unix.Mount("bpf", h.BPFRoot(), "bpf", 0, "mode=0700"); err != nil {
		t.Fatalf("mounting %s: %v", h.BPFRoot(), err)
	}
}

// RemountBPF loses all that is pinned, as a reboot does. The agent must not be running.
func (h *Host) RemountBPF(t T) {
	t.Helper()
	must(t, removeMount(h.BPFRoot()))
	h.mountBPF(t)
}
