package fastpath

import (
	"errors"
	"io/fs"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/fastpath/bpf"
	"github.com/edgelb/edgelb/test/netspace"
)

func mustLoad(t *testing.T, store bpf.Store) *bpf.Loaded {
	t.Helper()
	loaded, err := store.Load()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = loaded.Close() })
	return loaded
}

// Each agent of a series replaces the last one's program, and the clean-up leaves the device as it was.
func TestHooksAreLeftAsFound(t *testing.T) {
	t.Parallel()
	old, next := mustLoad(t, ""), mustLoad(t, "")
	const foreign = "filter add dev eth0 ingress priority 1 u32 match u8 0 0\n"
	for name, before := range map[string]string{
		"no qdisc": "", "an empty qdisc": "qdisc add dev eth0 clsact\n",
		"another's filter": "qdisc add dev eth0 clsact\n" + foreign, "an ingress qdisc": "qdisc add dev eth0 ingress\n" + foreign,
	} {
		t.Run(name, func(t *testing.T) {
			space := netspace.New(t)
			netspace.Link(t, "eth0", space, netspace.New(t))
			space.Run(t, before, "tc", "-batch", "-")
			state := func() string {
				return space.Run(t, "", "sh", "-c", "tc qdisc show dev eth0; tc filter show dev eth0 ingress; ip link show eth0 | grep -c xdp || true")
			}
			found := state()
			for i, wanted := range []hooks{{ingress: old.EdgelbTc}, {ingress: next.EdgelbTc}, {driver: old.EdgelbXdp}, {driver: next.EdgelbXdp}, {ingress: next.EdgelbTc}, {driver: next.EdgelbXdp}} {
				if err := space.Do(func() error { return syncAndCheck(wanted, next.EdgelbLearn) }); err != nil {
					t.Fatalf("agent %d: %v\n%s", i, err, state())
				}
			}
			if err := space.Do(func() error { return Cleanup("") }); err != nil || state() != found {
				t.Errorf("the clean-up gave %v, and left\n%swant\n%s", err, state(), found)
			}
		})
	}
}

func syncAndCheck(wanted hooks, note *ebpf.Program) error {
	a := attacher{kernel: new(netlink.Handle), ids: map[*ebpf.Program]uint32{}, note: note}
	device, err := netlink.LinkByName("eth0")
	if err == nil {
		err = a.sync(device, wanted)
	}
	if err == nil {
		device, err = netlink.LinkByName("eth0")
	}
	if err != nil {
		return err
	}
	own, _, err := a.filters(device)
	if len(own) != 1 || xdpID(device) != a.ids[wanted[driver]] || wanted[ingress] != nil && uint32(own[0].Id) != a.ids[wanted[ingress]] {
		return errors.Join(errors.New("the device has other programs than those wanted"), err)
	}
	return err
}

func TestNewProgramsKeepTheCounters(t *testing.T) {
	t.Parallel()
	store := bpf.Store(t.TempDir())
	if err := Preload(string(store)); err == nil {
		t.Error("programs were pinned in a plain directory")
	}
	if err := unix.Mount("bpf", string(store), "bpf", 0, ""); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount(string(store), unix.MNT_DETACH) })
	key, counts := bpf.Destination{Port: 1}, []bpf.Counters{{PacketsIn: 7}}
	if err := mustLoad(t, store).Counters.Put(&key, counts); err != nil {
		t.Fatal(err)
	}
	second, _ := programID(mustLoad(t, store).EdgelbTc)
	opened, err := store.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer opened.Close()
	counts = nil
	if id, _ := programID(opened.EdgelbTc); id != second || opened.Counters.Lookup(&key, &counts) != nil || counts[0].PacketsIn != 7 {
		t.Errorf("the pinned program is %d with the counters %v, want %d with 7 packets", id, counts, second)
	}
	if err := store.Clear(); err != nil {
		t.Fatal(err)
	}
	if _, err := store.Open(); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("opening a cleared store gave %v", err)
	}
}
