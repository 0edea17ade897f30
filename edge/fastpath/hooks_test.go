package fastpath

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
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

func newStore(t *testing.T) bpf.Store {
	folder := t.TempDir()
	if err := unix.Mount("bpf", folder, "bpf", 0, ""); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount(folder, unix.MNT_DETACH) })
	return bpf.Store(folder)
}

// Each agent of a series replaces the last one's program, and the clean-up leaves the device as it was.
func TestHooksAreLeftAsFound(t *testing.T) {
	t.Parallel()
	old, next := mustLoad(t, ""), mustLoad(t, "")
	const foreign = "filter add dev eth0 ingress priority 1 u32 match u8 0 0\n"
	for _, test := range []struct {
		name, before string
		// The clean-up may be given another store than the agents.
		store, cleaned bool
	}{
		{name: "no qdisc"},
		{name: "an empty qdisc", before: "qdisc add dev eth0 clsact\n"},
		{name: "another's filter", before: "qdisc add dev eth0 clsact\n" + foreign},
		{name: "an ingress qdisc", before: "qdisc add dev eth0 ingress\n" + foreign},
		{name: "links", store: true, cleaned: true},
		{name: "links that are pinned elsewhere", store: true},
	} {
		t.Run(test.name, func(t *testing.T) {
			var store, cleaned bpf.Store
			if test.store {
				store = newStore(t)
			}
			if test.cleaned {
				cleaned = store
			}
			space := netspace.New(t)
			netspace.Link(t, "eth0", space, netspace.New(t))
			space.Run(t, test.before, "tc", "-batch", "-")
			state := func() string {
				return space.Run(t, "", "sh", "-c", "tc qdisc show dev eth0; tc filter show dev eth0 ingress")
			}
			found := state()
			for i, wanted := range []hooks{{ingress: old.EdgelbTc}, {ingress: next.EdgelbTc}, {driver: old.EdgelbXdp}, {driver: next.EdgelbXdp}, {ingress: next.EdgelbTc}} {
				a := &attacher{kernel: new(netlink.Handle), store: store, ids: map[*ebpf.Program]uint32{}, note: next.EdgelbLearn}
				if err := space.Do(func() error { return errors.Join(a.syncEth0(wanted), hasOnly(wanted)) }); err != nil {
					t.Fatalf("agent %d: %v\n%s", i, err, state())
				}
			}
			if err := space.Do(func() error { return errors.Join(Cleanup(string(cleaned)), hasOnly(nil)) }); err != nil || state() != found {
				t.Errorf("the clean-up gave %v, and left\n%swant\n%s", err, state(), found)
			}
		})
	}
}

func (a *attacher) syncEth0(wanted hooks) error {
	device, err := netlink.LinkByName("eth0")
	if err != nil {
		return err
	}
	return errors.Join(a.sync(device, wanted), a.detachOthers(map[int]hooks{device.Attrs().Index: wanted}))
}

// hasOnly compares the programs that eth0's packets meet with the one that is wanted, if any.
func hasOnly(wanted hooks) error {
	device, err := netlink.LinkByName("eth0")
	if err != nil {
		return err
	}
	got, want := []uint32{xdpID(device)}, []uint32{}
	filters, _, err := (&attacher{kernel: new(netlink.Handle)}).filters(device)
	for _, filter := range filters {
		if pointOf(filter) != driver {
			got = append(got, uint32(filter.Id))
		}
	}
	if links, err := link.QueryPrograms(link.QueryOptions{Target: device.Attrs().Index, Attach: ebpf.AttachTCXIngress}); err == nil { // Linux 6.6
		for _, attached := range links.Programs {
			got = append(got, uint32(attached.ID))
		}
	}
	for _, program := range wanted {
		id, _ := programID(program)
		want = append(want, id)
	}
	if got = slices.DeleteFunc(got, func(id uint32) bool { return id == 0 }); !slices.Equal(got, want) {
		return fmt.Errorf("the device has the programs %v, want %v", got, want)
	}
	return err
}

func TestNewProgramsKeepTheCounters(t *testing.T) {
	t.Parallel()
	if err := Preload(t.TempDir()); err == nil {
		t.Error("programs were pinned in a plain directory")
	}
	store := newStore(t)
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

func TestIPsecPoliciesKeepItOff(t *testing.T) {
	t.Parallel()
	s := newScene(t, transports[0])
	const policy = "src 10.0.0.10 dst 10.0.0.11 dir out"
	survey := func() Status {
		s.path.surveyNow()
		s.do(func() error { s.path.step(t.Context(), time.Now(), true); return nil })
		return *s.path.Status()
	}
	if status := survey(); status.Reason != Attached {
		t.Fatalf("with no policy the fast path is %+v", status)
	}
	s.edge.IP(t, "xfrm policy add "+policy+" tmpl proto esp mode transport")
	if status := survey(); status.Hook != Off || status.Failure() == nil || !strings.Contains(status.Err.Error(), "IPsec") {
		t.Errorf("with a policy the fast path is %+v", status)
	}
	s.do(func() error { return hasOnly(nil) })
	s.edge.IP(t, "xfrm policy delete "+policy)
	if status := survey(); status.Reason != Attached {
		t.Errorf("once the policy is gone the fast path is %+v", status)
	}
}
