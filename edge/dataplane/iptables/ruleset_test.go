package iptables

import (
	"maps"
	"math"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/net/bpf"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

func TestEditsLeadToTheChainsOfAFreshStart(t *testing.T) {
	for seed := range uint64(20) {
		g, family := newGenerator(seed), bothFamilies[seed%2]
		rules := g.rules(g.IntN(400))
		set := newRuleset(rules, family)
		kernel := maps.Clone(set.chains.bodies)
		for step := range 20 {
			var e edit
			set, e = set.apply(rules, g.change(rules))
			for in, changes := range e {
				for name, body := range changes.written {
					if old, exists := kernel[chainID{in, name}]; exists && old == body {
						t.Errorf("seed %d step %d: %s was rewritten unchanged", seed, step, name)
					}
					kernel[chainID{in, name}] = body
				}
				for _, name := range changes.deleted {
					delete(kernel, chainID{in, name})
				}
			}
			if fresh := newRuleset(rules, family).chains.bodies; !maps.Equal(fresh, kernel) {
				t.Fatalf("seed %d step %d:\n%s", seed, step, cmp.Diff(fresh, kernel))
			}
		}
	}
}

func TestAChangeOfOnePodWritesFewChains(t *testing.T) {
	rules := clusterIPs(5000)
	_, changes := newRuleset(rules, model.IPv4).apply(rules, replace(rules, clusterIP(2500, 1)))
	if len(changes) != 2 || len(changes[nat].written) != 1 || len(changes[mangle].written) > 6 {
		t.Errorf("want the service's chain and those on the paths to the two pods, got:\n%s", changes.script())
	}
}

// walk follows a packet through a tree. It returns the leaves that match and the number of rules tried.
func walk(t *testing.T, chains map[chainID]string, id chainID, packet plan.FrontendKey) (matched []string, tried int) {
	for text := range strings.Lines(chains[id]) {
		tried++
		words, matches := strings.Fields(text), true
		for i, word := range words[:len(words)-1] {
			switch value := words[i+1]; word {
			case "-d":
				matches = matches && netip.MustParsePrefix(value).Contains(packet.Address)
			case "-p":
				matches = matches && value == packet.Protocol.String()
			case "--dport":
				ends := strings.Split(value, ":")
				first, last := must(strconv.Atoi(ends[0]))(t), must(strconv.Atoi(ends[len(ends)-1]))(t)
				matches = matches && first <= int(packet.Port) && int(packet.Port) <= last
			}
		}
		switch target := targetOf(text); {
		case !matches:
		case strings.HasPrefix(target, chainPrefix+services.tag+"-"):
			below, more := walk(t, chains, chainID{id.table, target}, packet)
			matched, tried = append(matched, below...), tried+more
		default:
			matched = append(matched, target)
		}
	}
	return matched, tried
}

func TestLookupFindsEachFrontendInFewSteps(t *testing.T) {
	g := newGenerator(3)
	for name, place := range map[string]func(i int, f *plan.Frontend){
		"dense addresses": func(int, *plan.Frontend) {},
		"scattered addresses": func(_ int, f *plan.Frontend) {
			f.Address = netip.AddrFrom4([4]byte{10, byte(g.IntN(16)), byte(g.Int()), byte(g.Int())})
		},
		"ports of one address": func(i int, f *plan.Frontend) {
			f.Address, f.Port = netip.MustParseAddr("10.0.0.1"), uint16(30000+i)
		},
		"short port ranges": func(i int, f *plan.Frontend) {
			f.Address, f.Port, f.EndPort = netip.MustParseAddr("10.0.0.1"), uint16(1+7*i), uint16(7+7*i)
		},
	} {
		rules := clusterIPs(0)
		for i := range 5000 {
			f := clusterIP(i, 0)
			place(i, f)
			replace(rules, f)
		}
		chains := newRuleset(rules, model.IPv4).chains.bodies
		for key, f := range rules.Frontends {
			packet := plan.FrontendKey{Address: key.Address, Protocol: key.Protocol, Port: f.LastPort()}
			matched, tried := walk(t, chains, chainID{nat, services.root}, packet)
			if len(matched) != 1 || matched[0] != frontendChain("SVC", key) || tried > 120 {
				t.Fatalf("%s: %s matched %v after %d rules", name, packet, matched, tried)
			}
		}
	}
}

func TestHashOfSourceSplitsNeighboursFairly(t *testing.T) {
	for _, family := range bothFamilies {
		load := func(salt uint32) *bpf.VM {
			var program []bpf.Instruction
			for _, text := range strings.Split(strings.TrimSuffix(hashOfSource(family, salt, certain/2), `"`), ",")[1:] {
				var n [4]uint64
				for i, field := range strings.Fields(text) {
					n[i] = must(strconv.ParseUint(field, 10, 32))(t)
				}
				program = append(program, bpf.RawInstruction{Op: uint16(n[0]), Jt: uint8(n[1]), Jf: uint8(n[2]), K: uint32(n[3])}.Disassemble())
			}
			return must(bpf.NewVM(program))(t)
		}
		// Two rules in a row must choose independently, or later endpoints starve.
		first, second := load(1), load(2)
		var counts [2][2]float64
		for source := range 4000 {
			packet, end := make([]byte, 40), byFamily(family, 16, 24)
			packet[end-2], packet[end-1] = byte(source>>8), byte(source)
			counts[must(first.Run(packet))(t)][must(second.Run(packet))(t)]++
		}
		for _, count := range append(counts[0][:], counts[1][:]...) {
			if math.Abs(count-1000) > 110 { // four standard deviations
				t.Errorf("%s: 4000 sources split %v", family, counts)
			}
		}
	}
}

func TestRenderIsWhatTheBackEndWrites(t *testing.T) {
	rules := newGenerator(4).rules(20)
	rules.Host.Families = []model.Family{model.IPv4}
	freshNamespace(t)
	must(run(t.Context(), Render(rules), "iptables-nft-restore", "--noflush"))(t)
	if must(must(New(t.Context(), quiet, rules.Host.Families))(t).Sync(t.Context(), rules))(t) {
		t.Error("the back end changed the rendered rules")
	}
}

func FuzzParseSnapshot(f *testing.F) {
	f.Add("*nat\n:EDGELB-A - [0:0]\n-A PREROUTING -j EDGELB-A\n-A EDGELB-A -j RETURN\nCOMMIT\n")
	f.Add("-A EDGELB-CNT-A -m conntrack --ctdir REPLY -c 1 2\n")
	f.Fuzz(func(t *testing.T, saved string) {
		countersByChain(saved)
		for in, changes := range parseSnapshot(saved).repair(nil, nil) {
			for _, name := range changes.deleted {
				if !strings.HasPrefix(name, chainPrefix) {
					t.Errorf("cleanup deletes %s from %s", name, in)
				}
			}
		}
	})
}
