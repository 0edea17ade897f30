package advertise

import (
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"go4.org/netipx"

	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

const (
	web, mail, pool, cidr = "203.0.113.1/32", "203.0.113.2/32", "203.0.113.0/24", "10.96.0.0/16"
	drainDelay            = 10 * time.Second
)

func offer(generation dataplane.Generation, prefixes ...string) *Offer {
	o := &Offer{Generation: generation, Edge: true, Sessions: make([]model.Session, 1)}
	for _, text := range prefixes {
		prefix := netip.MustParsePrefix(text)
		o.Sessions[0].Routes = append(o.Sessions[0].Routes, model.Route{Prefix: prefix})
		if prefix.IsSingleIP() {
			o.Served = append(o.Served, prefix.Addr())
		}
	}
	return o
}

func announcing(prefixes ...string) EdgeReport {
	var hosts, ranges netipx.IPSetBuilder
	for _, text := range prefixes {
		if prefix := netip.MustParsePrefix(text); prefix.IsSingleIP() {
			hosts.AddPrefix(prefix)
		} else {
			ranges.AddPrefix(prefix)
		}
	}
	var report EdgeReport
	report.Announced, _ = hosts.IPSet()
	report.Ranges, _ = ranges.IPSet()
	return report
}

// serving is the input of edge "m", which has its rules and the flows, beside a live edge "z".
func serving() Input {
	return Input{
		Now: time.Unix(1e9, 0), Self: "m", DrainDelay: drainDelay, Offer: offer(1, web), Dataplane: dataplane.State{Generation: 1},
		Synced: true, Shares: true, Network: Network{Connected: true, Announcing: true}, LiveAgents: []model.NodeName{"a", "z"},
		Edges:    map[model.NodeName]EdgeReport{"m": announcing(web), "z": announcing(web)},
		Liveness: Liveness{Probed: 2, EndpointNodes: []model.NodeName{"worker"}},
	}
}

// describe gives the reason of each prefix in the offer's order, and all else that is out of the ordinary.
func describe(t *testing.T, in Input, d Decision) string {
	t.Helper()
	var words []string
	for _, session := range in.Offer.Sessions {
		for _, route := range session.Routes {
			reason := d.Reasons[route.Prefix]
			words = append(words, string(reason))
			if len(d.Sessions) > 0 && reason.Announces() != slices.ContainsFunc(d.Sessions[0].Routes, func(r model.Route) bool { return r.Prefix == route.Prefix }) {
				t.Errorf("%s is %s, but the routes are %v", route.Prefix, reason, d.Sessions[0].Routes)
			}
		}
	}
	note := func(holds bool, word string) {
		if holds {
			words = append(words, word)
		}
	}
	note(len(d.Sessions) == 0, "silent")
	note(len(d.Sessions) > 0 && slices.ContainsFunc(d.Sessions[0].Routes, func(r model.Route) bool { return slices.Contains(r.Communities, model.GracefulShutdown) }), "shutdown")
	note(d.Incomplete, "incomplete")
	note(d.Resync, "resync")
	note(d.Drain != "", "drain="+string(d.Drain))
	return strings.Join(words, " ")
}

type step struct {
	edit func(*Input)
	want string
}

func all(edits ...func(*Input)) func(*Input) {
	return func(in *Input) {
		for _, edit := range edits {
			edit(in)
		}
	}
}

func after(wait time.Duration) func(*Input) { return func(in *Input) { in.Now = in.Now.Add(wait) } }
func synced(is bool) func(*Input)           { return func(in *Input) { in.Synced = is } }
func planned(o *Offer) func(*Input)         { return func(in *Input) { in.Offer = o } }

func kernel(health dataplane.Health, generation dataplane.Generation) func(*Input) {
	return func(in *Input) { in.Dataplane = dataplane.State{Health: health, Generation: generation} }
}

func edge(name model.NodeName, edit func(*EdgeReport)) func(*Input) {
	return func(in *Input) {
		report := in.Edges[name]
		edit(&report)
		in.Edges[name] = report
	}
}

func drain(name model.NodeName, on bool) func(*Input) {
	return edge(name, func(r *EdgeReport) { r.Drain = on })
}

func has(name model.NodeName, prefixes ...string) func(*Input) {
	return edge(name, func(r *EdgeReport) { *r = announcing(prefixes...) })
}

func silent(names ...model.NodeName) func(*Input) {
	return func(in *Input) {
		in.Liveness.Silent = map[model.NodeName]bool{}
		for _, name := range names {
			in.Liveness.Silent[name] = true
		}
	}
}

func TestDecide(t *testing.T) {
	drained := edge("m", func(r *EdgeReport) { r.Drain, r.Withdrawn = true, true })
	routers := func(up bool) func(*Input) { return func(in *Input) { in.Connected, in.Announcing = up, up } }
	for name, steps := range map[string][]step{
		"a start waits for the rules, then the flows": {
			{all(has("m"), kernel(dataplane.Unknown, 0), synced(false)), "NotProgrammed silent"}, {kernel(dataplane.InSync, 1), "Joining silent"},
			{synced(true), "Serving"}, {synced(false), "Serving"},
		},
		"a restart of a covered edge opens its sessions at once": {
			{all(kernel(dataplane.Unknown, 0), synced(false), func(in *Input) { in.LiveAgents = nil }), "NotProgrammed incomplete"},
			{all(kernel(dataplane.InSync, 1), has("m")), "Joining incomplete"}, {synced(true), "Serving"},
		},
		"a prefix that it did not announce needs no cover": {{all(planned(offer(1, web, mail)), synced(false)), "Joining Joining incomplete"}},
		"a restart with broken rules withdraws":            {{kernel(dataplane.Broken, 0), "Broken"}},
		"a restart of the only edge of a prefix waits": {
			{all(planned(offer(1, web, mail)), has("m", web, mail), synced(false)), "Joining Joining silent"}, {has("m"), "Joining Joining silent"},
		},
		"a restart beside a draining edge waits": {{all(drain("z", true), synced(false)), "Joining silent"}},
		"only Broken withdraws": {
			{all(), "Serving"}, {kernel(dataplane.Behind, 1), "Serving"}, {kernel(dataplane.Unknown, 1), "Serving"},
			{kernel(dataplane.Broken, 1), "Broken"}, {kernel(dataplane.Unknown, 1), "Broken"}, {kernel(dataplane.Behind, 1), "Serving"},
		},
		"new addresses and ranges wait for their rules": {
			{all(), "Serving"}, {all(kernel(dataplane.Behind, 1), planned(offer(2, web, mail, cidr))), "Serving NotProgrammed NotProgrammed"},
			{kernel(dataplane.InSync, 2), "Serving Serving Serving"},
		},
		"later changes do not hold a prefix back": {
			{all(), "Serving"}, {planned(offer(2, web, mail)), "Serving NotProgrammed"},
			{all(planned(offer(3, web, mail)), kernel(dataplane.InSync, 2)), "Serving Serving"},
		},
		"a large service holds back only its own address, and only while it is new": {
			{all(), "Serving"},
			{all(planned(offer(2, web, mail, pool)), kernel(dataplane.InSync, 2), func(in *Input) {
				for _, address := range in.Offer.Served {
					in.Dataplane.Pending = append(in.Dataplane.Pending, dataplane.Pending{ServiceAddress: plan.ServiceAddress{Address: address}})
				}
			}), "Serving NotProgrammed Serving"},
		},
		"a worker becomes an edge while writes fail": {
			{all(has("m"), planned(&Offer{Generation: 1})), "silent"}, {all(planned(offer(2, web)), kernel(dataplane.Behind, 1)), "NotProgrammed silent"},
			{all(kernel(dataplane.InSync, 2), synced(false)), "Joining silent"}, {synced(true), "Serving"}, {planned(&Offer{Generation: 3}), "silent"},
		},
		"forwarding is off in one family": {
			{all(planned(offer(1, web, "2001:db8::1/128")), func(in *Input) { in.Dataplane.NotForwarding = []model.Family{model.IPv6} }), "Serving ForwardingOff"},
		},
		"a drain, then its end": {
			{drain("m", true), "Serving shutdown drain=Draining"}, {after(drainDelay), "Drained drain=Draining"}, {after(settleDelay), "Drained drain=Drained"},
			{drain("m", false), "Serving"}, {all(after(time.Hour), drain("m", true)), "Serving shutdown drain=Draining"},
		},
		"a restart after a drain": {{drained, "Drained drain=Drained"}},
		"no other edge has it":    {{all(drained, has("z")), "LastEdge shutdown drain=Blocked"}, {has("z", web), "Drained drain=Drained"}},
		"the other edge is dead":  {{all(drained, silent("z")), "LastEdge shutdown drain=Blocked"}},
		"the other agent is gone": {{all(drained, func(in *Input) { in.LiveAgents = nil }), "LastEdge shutdown drain=Blocked"}},
		"both drain, this first":  {{all(drained, drain("z", true)), "Drained drain=Drained"}},
		"both drain, this last":   {{all(drained, has("z"), has("a", web), drain("a", true)), "LastEdge shutdown drain=Blocked"}},
		"a range needs that range": {
			{all(drained, planned(offer(1, web, cidr))), "Drained LastEdge shutdown drain=Blocked"},
			{has("z", web, "10.96.0.0/17"), "Drained LastEdge shutdown drain=Blocked"}, {has("z", web, cidr), "Drained Drained drain=Drained"},
		},
		"a family that the router does not take blocks no drain": {
			{all(drained, planned(offer(1, "fd00::/112"))), "LastEdge shutdown drain=Blocked"},
			{func(in *Input) { in.Uncarried = map[string][]model.Family{"": {model.IPv6}} }, "LastEdge shutdown drain=Drained"},
		},
		"a range stays around an address that no other edge serves": {
			{all(drained, planned(offer(1, web, mail, pool)), has("z", web, pool)), "Drained LastEdge LastEdge shutdown drain=Blocked"},
		},
		"a short isolation": {
			{silent("worker", "z"), "Serving"}, {all(after(time.Second), silent()), "Serving resync"}, {all(after(time.Second), silent("worker", "z")), "Serving"},
		},
		"a long isolation": {
			{silent("worker", "z"), "Serving"}, {after(isolationDelay), "Isolated"},
			{all(silent(), func(in *Input) { in.Announcing = false }), "Joining resync"}, {all(), "Joining"}, {after(returnDelay), "Serving"},
		},
		"both edges are isolated": {
			{all(silent("worker", "z"), edge("z", func(r *EdgeReport) { r.Isolated = true })), "Serving"}, {after(isolationDelay), "LastEdge"},
		},
		"an edge that has reached no one returns with the flows": {
			{all(), "Serving"}, {all(silent("worker", "z"), routers(false)), "Joining"}, {all(silent(), routers(true)), "Joining resync"},
			{all(after(returnDelay), synced(false)), "Joining"}, {synced(true), "Serving"},
		},
	} {
		var state State
		in := serving()
		for i, s := range steps {
			s.edit(&in)
			var decision Decision
			state, decision = Decide(state, in)
			if got := describe(t, in, decision); got != s.want {
				t.Errorf("%s, step %d: got %q, want %q", name, i+1, got, s.want)
			}
		}
	}
}

func TestAnyOrderOfEventsAnnouncesOnlyWhatIsProgrammed(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		var state State
		in := serving()
		// since is the generation from which each prefix has been in every offer.
		since := map[netip.Prefix]dataplane.Generation{netip.MustParsePrefix(web): 1}
		state, _ = Decide(state, in)
		for range 100 {
			coin := random.IntN(2) == 0
			switch random.IntN(6) {
			case 0:
				prefixes := slices.DeleteFunc([]string{web, mail, pool, cidr}, func(string) bool { return random.IntN(3) == 0 })
				in.Offer = offer(in.Offer.Generation+1, prefixes...)
				before := since
				since = map[netip.Prefix]dataplane.Generation{}
				for _, route := range in.Offer.Sessions[0].Routes {
					if since[route.Prefix] = before[route.Prefix]; since[route.Prefix] == 0 {
						since[route.Prefix] = in.Offer.Generation
					}
				}
			case 1:
				kernel(dataplane.InSync, in.Offer.Generation)(&in)
			case 2:
				in.Dataplane.Health = dataplane.Health(1 + random.IntN(3))
			case 3:
				drain("m", coin)(&in)
			case 4:
				has("z", []string{web, mail, pool, cidr}[:random.IntN(5)]...)(&in)
			case 5:
				after(time.Duration(random.IntN(12)) * time.Second)(&in)
			}
			unsettled := state
			unsettled.settled = false
			_, fresh := Decide(unsettled, in)
			var d Decision
			if state, d = Decide(state, in); !reflect.DeepEqual(d, fresh) {
				t.Fatalf("seed %d: kept %q, but would decide %q", seed, describe(t, in, d), describe(t, in, fresh))
			}
			for prefix, generation := range since {
				reason, works := d.Reasons[prefix], in.Dataplane.Generation >= generation && in.Dataplane.Health != dataplane.Broken
				if reason.Announces() && !works {
					t.Fatalf("seed %d: %s is announced without its rules", seed, prefix)
				}
				if !reason.Announces() && works && in.Dataplane.Health != dataplane.Unknown && (!in.Edges["m"].Drain || !in.Edges["z"].announces(prefix)) {
					t.Fatalf("seed %d: %s is lost to all edges, as %s", seed, prefix, reason)
				}
			}
		}
	}
}

func TestIsolated(t *testing.T) {
	names := func(list string) (names []model.NodeName) {
		for name := range strings.FieldsSeq(list) {
			names = append(names, model.NodeName(name))
		}
		return names
	}
	for _, c := range []struct {
		name                          string
		pods, silent, otherEdgeMisses string
		want                          bool
	}{
		{"one worker of two is dead", "w1 w2", "w1", "w1", false},
		{"it reaches no worker, and the API says nothing", "w1 w2", "w1 w2 other", "", true},
		{"it reaches no worker, and the other edge does", "w1 w2", "w1 w2 other", "self", true},
		{"the same, with pods of its own", "self w1", "w1 other", "self", true},
		{"all the rest may have died", "self w1", "w1 other", "", false},
		{"the second of two nodes missed this one, then died", "self other", "other", "self", false},
		{"every probe fails", "w1 w2", "w1 w2 other", "self w1 w2", false},
		{"every probe fails, with pods on edges", "self other w1", "w1 other", "self w1", false},
		{"only its own pods", "self", "other", "self", false},
	} {
		in := Input{Liveness: Liveness{EndpointNodes: names(c.pods)}}
		silent(names(c.silent)...)(&in)
		edges := map[model.NodeName]EdgeReport{"self": {}, "other": {Unreachable: names(c.otherEdgeMisses)}}
		if got := in.Liveness.isolated("self", edges); got != c.want {
			t.Errorf("%s: isolated = %t", c.name, got)
		}
	}
}

func TestCovered(t *testing.T) {
	other := func(edit func(*EdgeReport)) func(*Input) {
		return func(in *Input) {
			report := in.Edges["z"]
			edit(&report)
			in.Edges["z"] = report
		}
	}
	for name, row := range map[string]struct {
		edit func(*Input)
		want bool
	}{
		"by a live edge":     {func(*Input) {}, true},
		"but for one prefix": {func(in *Input) { in.Offer = offer(1, web, mail) }, false},
		"but for one that is unsent": {func(in *Input) {
			in.Offer, in.Uncarried = offer(1, web, "2001:db8::1/128"), map[string][]model.Family{"": {model.IPv6}}
		}, true},
		"by a stopped agent":  {func(in *Input) { in.LiveAgents = nil }, false},
		"by a silent edge":    {func(in *Input) { in.Liveness.Silent = map[model.NodeName]bool{"z": true} }, false},
		"by a draining edge":  {other(func(r *EdgeReport) { r.Drain = true }), false},
		"by an isolated edge": {other(func(r *EdgeReport) { r.Isolated = true }), false},
	} {
		in := serving()
		row.edit(&in)
		if _, d := Decide(State{}, in); Covered(in, d.Routes) != row.want {
			t.Errorf("%s: want %t", name, row.want)
		}
	}
}
