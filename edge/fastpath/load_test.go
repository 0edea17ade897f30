package fastpath

import (
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/fastpath/bpf"
)

// The programs load in no fixed order, and the kernel refuses each in its own way.
func TestTooFewRightsAreNamedAsTheCause(t *testing.T) {
	runtime.LockOSThread() // for good, so that the thread ends with the test
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	for _, capability := range []int{unix.CAP_NET_ADMIN, unix.CAP_BPF} {
		sets[capability/32].Effective |= 1 << (capability % 32)
		sets[capability/32].Permitted |= 1 << (capability % 32)
	}
	if err := unix.Capset(&header, &sets[0]); err != nil {
		t.Fatal(err)
	}
	for range 5 {
		if _, err := load(bpf.Store(t.TempDir())); err == nil || !strings.HasPrefix(err.Error(), "loading the program is not permitted") {
			t.Fatalf("got %v", err)
		}
	}
}
