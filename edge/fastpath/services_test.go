package fastpath

import (
	"maps"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"go4.org/netipx"

	"github.com/edgelb/edgelb/edge/fastpath/bpf"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

func randomFrontends(random *rand.Rand) map[plan.FrontendKey]*plan.Frontend {
	all := map[plan.FrontendKey]*plan.Frontend{}
	// The first two share their last two bytes.
	for _, address := range []netip.Addr{addr("203.0.113.10"), addr("2001:db8::710a"), addr("203.0.113.11")} {
		for port := 1 + random.IntN(40); port < 32; port += 1 + random.IntN(4) {
			f := &plan.Frontend{FrontendKey: plan.FrontendKey{Address: address, Protocol: model.TCP, Port: uint16(port)}, Announced: random.IntN(6) > 0, Exclusive: random.IntN(2) == 0}
			if random.IntN(2) == 0 {
				port += 1 + random.IntN(12)
				f.EndPort = uint16(port)
			}
			if random.IntN(2) == 0 {
				f.ECMP = &plan.ECMP{Nodes: []plan.NextHop{{Node: workerName, Weight: 1 + random.Uint32N(3)}}}
			}
			if random.IntN(4) == 0 {
				f.Denied = []plan.DenyList{"a"}
			}
			all[f.FrontendKey] = f
		}
	}
	return all
}

func randomLists(random *rand.Rand) map[plan.DenyList]*netipx.IPSet {
	lists := map[plan.DenyList]*netipx.IPSet{}
	for _, name := range []plan.DenyList{"a", "b"}[:random.IntN(3)] {
		var set netipx.IPSetBuilder
		for range 4 {
			set.Add(netip.AddrFrom4([4]byte{192, 0, 2, byte(random.IntN(8))}))
		}
		lists[name], _ = set.IPSet()
	}
	return lists
}

func newServices() *services {
	return &services{pinned: func(model.Family) bool { return true }, removed: func(bpf.Destination) {}}
}

func withoutEpochs[K comparable](entries map[K]bpf.Frontend) map[K]bpf.Frontend {
	plain := map[K]bpf.Frontend{}
	for key, entry := range entries {
		entry.Epoch = 0
		plain[key] = entry
	}
	return plain
}

func TestHistoryLeavesNothingInTheMaps(t *testing.T) {
	random, worn := rand.New(rand.NewPCG(1, 0)), newServices()
	for step := range 500 {
		frontends, lists, fresh := randomFrontends(random), randomLists(random), newServices()
		for _, s := range []*services{worn, fresh} {
			s.replace(frontends)
			s.setDenied(lists)
			maps.DeleteFunc(s.addressBits.wanted, func(_ uint32, word uint64) bool { return word == 0 })
		}
		if !maps.Equal(withoutEpochs(worn.frontends.wanted), withoutEpochs(fresh.frontends.wanted)) ||
			!maps.Equal(withoutEpochs(worn.portRanges.wanted), withoutEpochs(fresh.portRanges.wanted)) ||
			!maps.Equal(worn.addressBits.wanted, fresh.addressBits.wanted) || !maps.Equal(worn.denied.wanted, fresh.denied.wanted) ||
			!maps.Equal(worn.nextHops.pages.wanted, fresh.nextHops.pages.wanted) || worn.direct != fresh.direct {
			t.Fatalf("at step %d the maps are\n%+v, want\n%+v", step, worn, fresh)
		}
	}
}

func TestPortPrefixesCoverTheRangeAlone(t *testing.T) {
	for _, ports := range [][2]int{{1, 65535}, {1000, 1999}, {80, 81}, {81, 82}, {32768, 65535}, {7, 7}} {
		next := ports[0]
		for _, prefix := range portPrefixes(&plan.Frontend{FrontendKey: plan.FrontendKey{Address: families[0].dnat, Port: uint16(ports[0])}, EndPort: uint16(ports[1])}) {
			first, size := int(bpf.Net16(prefix.Destination.Port)), 1<<(160-prefix.Bits)
			if first != next || first%size != 0 {
				t.Fatalf("%v: a prefix has %d ports from %d, want it to begin at %d", ports, size, first, next)
			}
			next += size
		}
		if next != ports[1]+1 {
			t.Errorf("%v: the prefixes end at %d", ports, next-1)
		}
	}
}

func TestShareChangesSeldom(t *testing.T) {
	var s share
	var counts bpf.CPU
	now := time.Now()
	for _, step := range []struct {
		after        time.Duration
		fast, passed uint64
		want         *int32
	}{
		{time.Second, 10, 10, nil},
		{time.Second, 170, 10, new(int32(90))},
		{time.Second, 0, 130, new(int32(90))},
		{time.Minute, 870, 0, new(int32(90))},
		{time.Minute, 500, 500, new(int32(50))},
		{time.Hour, 0, 0, new(int32(50))},
	} {
		now, counts.Forwarded, counts.Passed = now.Add(step.after), counts.Forwarded+step.fast, counts.Passed+step.passed
		if s.update(counts, now); !reflect.DeepEqual(s.percent, step.want) {
			t.Fatalf("after %+v the share is %v", step, s.percent)
		}
	}
}

func TestMode(t *testing.T) {
	for text, want := range map[string]Mode{"auto": Auto, "XDP": XDP, " tc ": TC, "off": Off, "false": Off, "": "", "ebpf": ""} {
		var got Mode
		if err := got.Set(text); got != want || (err == nil) != (want != "") {
			t.Errorf("%q gives %q and %v, want %q", text, got, err, want)
		}
	}
}
