package fastpath

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/fastpath/bpf"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// Beside returns a back end that gives the programs' maps each change once the rules have it, and adds up the counters of both.
func (p *Path) Beside(rules dataplane.Backend) dataplane.Backend { return backend{rules, p} }

type backend struct {
	dataplane.Backend
	path *Path
}

func (b backend) Sync(ctx context.Context, rules *plan.Rules) (bool, error) {
	changed, err := b.Backend.Sync(ctx, rules)
	if err == nil {
		b.path.follow(rules, plan.RulesChange{Host: true}, true)
	}
	return changed, err
}

func (b backend) Apply(ctx context.Context, rules *plan.Rules, change plan.RulesChange) error {
	err := b.Backend.Apply(ctx, rules, change)
	if err == nil {
		b.path.follow(rules, change, false)
	}
	return err
}

func (b backend) Split(changes []plan.FrontendChange) func() []dataplane.Write {
	split := b.Backend.Split(changes)
	return func() []dataplane.Write {
		return append(split(), func(_ context.Context, rules *plan.Rules) error {
			b.path.follow(rules, plan.RulesChange{Frontends: changes}, false)
			return nil
		})
	}
}

func (b backend) Counters(ctx context.Context, frontends []plan.FrontendKey) (map[plan.FrontendKey]dataplane.Counters, error) {
	all, err := b.Backend.Counters(ctx, frontends)
	loaded := b.path.loaded.Load()
	if err != nil || loaded == nil {
		return all, err
	}
	fast, err := readAll[bpf.Destination, []bpf.Counters](loaded.Counters)
	if err != nil {
		return nil, fmt.Errorf("read the fast path's counters: %w", err)
	}
	for key, sum := range all {
		for _, cpu := range fast[destinationOf(key)] {
			sum.PacketsIn, sum.BytesIn = sum.PacketsIn+cpu.PacketsIn, sum.BytesIn+cpu.BytesIn
			sum.PacketsOut, sum.BytesOut = sum.PacketsOut+cpu.PacketsOut, sum.BytesOut+cpu.BytesOut
			sum.DeniedDrops += cpu.Denied
		}
		all[key] = sum
	}
	return all, nil
}

// follow takes a change, or with whole all of the rules.
func (p *Path) follow(rules *plan.Rules, change plan.RulesChange, whole bool) {
	p.planned.Lock()
	defer p.planned.Unlock()
	host, s := &rules.Host, &p.services
	if p.Mode == Off || !host.Tunnel.OnEdge() {
		rules, whole = &plan.Rules{}, true
	}
	if change.Host {
		whole = whole || p.host == nil || !p.host.Tunnel.OnEdge()
		p.host = new(*host)
		s.setDenied(rules.Host.Denied)
		p.nodes.replace(nodesOf(rules.Host.Tunnel))
		p.surveyNow()
	}
	if whole {
		s.replace(rules.Frontends)
	} else {
		s.change(change.Frontends)
	}
	if p.hasDirect.Swap(s.direct > 0) != (s.direct > 0) {
		p.loop.Wake()
	}
}

func nodesOf(tunnel *plan.Tunnel) map[bpf.NodeKey]bpf.Node {
	if tunnel == nil {
		return nil
	}
	nodes := make(map[bpf.NodeKey]bpf.Node, len(tunnel.Nodes))
	for _, node := range tunnel.Nodes {
		nodes[bpf.NodeKey{Mac: bpf.MACOf(node.Name.MAC())}] = bpf.Node{Underlay: bpf.AddressOf(node.Underlay), Native: node.Native}
	}
	return nodes
}

func (p *Path) rulesPin(family model.Family) bool {
	_, cannot := p.Lacks.Of(family, model.FeaturePins)
	return p.host.PinFlows && p.host.EgressHook && !cannot
}

func (p *Path) forgetCounters(key bpf.Destination) {
	if loaded := p.loaded.Load(); loaded != nil {
		_ = loaded.Counters.Delete(&key) // a frontend with no traffic has none
	}
}

// pruneCounters removes those of the frontends that went while no agent ran.
func (p *Path) pruneCounters(loaded *bpf.Loaded) error {
	counted, err := readAll[bpf.Destination, []bpf.Counters](loaded.Counters)
	for key := range counted {
		if p.services.known[plan.FrontendKey{Address: key.Address.Addr(key.V6), Protocol: model.Protocol(key.Protocol), Port: bpf.Net16(key.Port)}] == nil {
			err = errors.Join(err, loaded.Counters.Delete(&key))
		}
	}
	return err
}

func podKey(prefix netip.Prefix) bpf.PodPrefix {
	return bpf.PodPrefix{Bits: uint32(32 + prefix.Bits()), V6: uint32(bpf.V6(prefix.Addr())), Address: bpf.AddressOf(prefix.Addr())}
}

// Routed implements routing.FastPath.
func (p *Path) Routed(pods netip.Prefix, node model.NodeName) {
	if p.Mode == Off {
		return
	}
	var mac bpf.MAC
	if node != "" {
		mac = bpf.MACOf(node.MAC())
	}
	p.pods.set(podKey(pods), mac)
}

// Unrouted implements routing.FastPath.
func (p *Path) Unrouted(pods netip.Prefix) { p.pods.remove(podKey(pods)) }
