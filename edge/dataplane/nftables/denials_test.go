package nftables

import (
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"go4.org/netipx"

	"github.com/edgelb/edgelb/edge/iprange"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// scattered returns addresses of one /8.
func scattered(first byte, count int) *netipx.IPSet {
	var builder netipx.IPSetBuilder
	for random := rand.New(rand.NewPCG(uint64(first), 0)); count > 0; count-- {
		builder.Add(netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, uint32(first)<<24|random.Uint32N(1<<24)))))
	}
	sources, _ := builder.IPSet()
	return sources
}

func TestEditsOfADenyListLeaveWhatASyncWould(t *testing.T) {
	backend, rules := start(t)
	key := plan.FrontendKey{Address: services[model.IPv4], Protocol: model.UDP, Port: 1000}
	list := func(entries ...string) *netipx.IPSet { return iprange.Sources(entries) }
	for _, step := range []struct {
		name    string
		sources *netipx.IPSet
	}{
		{"made", scattered(11, 10_000)},
		{"moved up", scattered(13, 10_000)},
		{"moved down", scattered(12, 10_000)},
		{"halved", scattered(12, 5_000)},
		{"covered by one prefix", list("12.0.0.0/8")},
		{"joined with its neighbour", list("12.0.0.0/8", "13.0.0.0/8")},
		{"moved next door", list("14.0.0.0/8", "11.0.0.0/8")},
		{"at both ends of the addresses", list("0.0.0.0/8", "240.0.0.0/4")},
		{"everybody", list("0.0.0.0/0")},
		{"of the other family only", list("::/0")},
		{"emptied", nil},
	} {
		change := plan.FrontendChange{Old: rules.Frontends[key], New: new(*rules.Frontends[key])}
		rules.Frontends[key], rules.Host.Denied, change.New.Denied = change.New, nil, nil
		if step.sources != nil {
			rules.Host.Denied, change.New.Denied = map[plan.DenyList]*netipx.IPSet{"list": step.sources}, []plan.DenyList{"list"}
		}
		began := time.Now()
		if err := backend.Apply(t.Context(), rules, plan.RulesChange{Host: true, Frontends: []plan.FrontendChange{change}}); err != nil {
			t.Fatalf("%s: %v", step.name, err)
		}
		t.Log(step.name, time.Since(began))
		if mustSync(t, backend, rules) {
			t.Errorf("%s: the edit left something to repair", step.name)
		}
	}
}
