package nftables

import (
	"fmt"

	"sigs.k8s.io/knftables"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// The netdev table acts on Direct packets after the multipath route has chosen
// a node, and may put another node's MAC in its place.

const maxPins = 1 << 20

var (
	// learnedPins are made by packets. They are short-lived, since the edge
	// cannot tell when a flow ends.
	learnedPins = hashedMap("learned_pins", 3, maxPins)
	// reportedPins come from the workers, which can.
	reportedPins = hashedMap("reported_pins", 3, maxPins)
	// fragmentPins send a datagram's later fragments after its first.
	fragmentPins = hashedMap("fragment_pins", 1, 1<<16)
)

const (
	learnedPinTimeout = "2m"
	// copiedPinTimeout adds the two minutes for which the fast path may keep a flow's packets from the rules.
	copiedPinTimeout   = "4m"
	fragmentPinTimeout = "1s"
)

// hashedMap is keyed by hashes, because nft 1.0.6 cannot update a map with a key
// of more than 16 bytes, nor look up the header inside an ICMP error by type.
func hashedMap(name string, hashes int, size uint64) *setSpec {
	typeOf := "numgen random mod 2"
	for range hashes - 1 {
		typeOf += " . numgen random mod 2"
	}
	return &setSpec{name: name, typeOf: typeOf + " : ether daddr", value: []field{fieldMAC}, dynamic: true, timeout: true, size: size}
}

// egressFragment returns a frontend's part of the netdev table.
func (d *dialect) egressFragment(s settings, frontend *plan.Frontend, canPin bool) fragment {
	var f fragment
	ecmp := frontend.ECMP
	if ecmp == nil {
		return f
	}
	f.sets = append(f.sets, egressWanted)
	if frontend.Stateless || !canPin {
		return f
	}
	f.add(d.egressAddresses, addressKey(frontend.Address), "")
	for _, node := range ecmp.Live {
		f.add(d.liveNodes, string(newTuple().address(frontend.Address).mac(node.MAC())), "")
	}
	for _, hop := range ecmp.Shares() {
		f.add(d.nextHops, string(newTuple().address(frontend.Address).mac(hop.Node.MAC())), "")
	}
	if frontend.Affinity != 0 {
		f.addPorts(d.sticky, frontend, "jump "+d.addNodeAffinity(&f, s, frontend))
	} else if ecmp.Exact != nil {
		f.addPorts(d.exactShares, frontend, "jump "+addNodeChoice(&f, ecmp.Exact, func(count uint32) string {
			return fmt.Sprintf("jhash %s saddr . th sport mod %d seed %#x", d.ip, count, s.seed)
		}))
	}
	return f
}

// egressWanted exists while any frontend needs the netdev table.
var egressWanted = &setSpec{name: "wanted", virtual: true, optional: true}

// addNodeChoice returns a chain that overrules the route. All ports with these nodes share it.
func addNodeChoice(f *fragment, hops []plan.NextHop, slot func(count uint32) string) string {
	var intervals []string
	var count uint32
	for _, hop := range hops {
		intervals = append(intervals, fmt.Sprintf("%s : %s", span(count, count+hop.Weight-1), hop.Node.MAC()))
		count += hop.Weight
	}
	return f.addChain("choose", fmt.Sprintf("ether daddr set %s map %s", slot(count), braces(intervals)))
}

// addNodeAffinity keeps a source on one node; that node keeps it on one pod.
func (d *dialect) addNodeAffinity(f *fragment, s settings, frontend *plan.Frontend) string {
	memory := &setSpec{
		name: "affinity_" + digest(frontend.AffinityGroup, d.ip),
		key:  []field{d.address}, value: []field{fieldMAC}, dynamic: true, timeout: true,
	}
	f.sets = append(f.sets, memory)
	remember := fmt.Sprintf("update @%s { %s saddr timeout %ds : ether daddr }", memory.name, d.ip, int(frontend.Affinity.Seconds()))
	var r rules
	r.add("ether daddr set %[1]s saddr map @%[2]s %[1]s daddr . ether daddr @%[3]s %[4]s return", d.ip, memory.name, d.nextHops.name, remember)
	r.add("delete @%s { %s saddr : ether daddr }", memory.name, d.ip)
	r.add("jump %s", addNodeChoice(f, frontend.ECMP.Shares(), func(count uint32) string { return d.sourceHash(count, s.seed) }))
	r.add("%s", remember)
	return f.addChain("affinity", r...)
}

func egressBaseFragment(host *plan.Host, t *table) fragment {
	if !t.has(egressWanted) || host.Tunnel == nil {
		return fragment{}
	}
	var f fragment
	var r rules
	for _, family := range host.Families {
		b := &base{dialect: dialects[family], host: host, table: t}
		if !t.has(b.egressAddresses) {
			continue
		}
		b.addPinning()
		f.chains, f.sets = append(f.chains, b.chains...), append(f.sets, b.sets...)
		r.add("%[1]s daddr @%[2]s jump %[1]s_direct", b.ip, b.egressAddresses.name)
	}
	r.add("ether daddr %s fwd to %q", host.Name.MAC(), model.LoopOut)
	// Both devices are hooked, because the routes move between them before the rules could.
	devices := []string{model.TunnelDevice}
	if host.Tunnel.Native {
		devices = append(devices, model.NativeDevice)
	}
	for _, device := range devices {
		f.chains = append(f.chains, chain{"egress_" + device, &hook{knftables.FilterType, knftables.EgressHook, 0, device}, r})
	}
	return f
}

func (b *base) addPinning() {
	name := func(suffix string) string { return b.ip + "_" + suffix }
	var choose rules
	b.lookUp(&choose, b.sticky, b.destination+" vmap @%s")
	if !b.host.PinFlows {
		b.chain(name("direct"), choose)
		return
	}
	// Without pins, later fragments and ICMP errors could only follow the route.
	timeout := copiedPinTimeout
	if !b.host.ConsistentHash {
		timeout = learnedPinTimeout
		b.lookUp(&choose, b.exactShares, b.destination+" vmap @%s")
	}
	b.sets = append(b.sets, learnedPins, reportedPins, fragmentPins, b.liveNodes, b.nextHops)

	flow := pinExpression(b.ip+" saddr . th sport", b.destination)
	follow := func(key string, pins *setSpec) string {
		return fmt.Sprintf("ether daddr set %s map @%s", key, pins.name)
	}
	renew := fmt.Sprintf("update @%s { %s timeout %s : ether daddr }", learnedPins.name, flow, timeout)
	forget := func(pins *setSpec) string { return fmt.Sprintf("delete @%s { %s : ether daddr }", pins.name, flow) }
	b.chain(name("choose"), append(choose, renew))
	b.chain(name("repin"), rules{forget(learnedPins), forget(reportedPins), "goto " + name("choose")})

	// While a pin is checked, the source MAC keeps the route's choice, to fall back on.
	saveChoice, restoreSource := "ether saddr set ether daddr", fmt.Sprintf("ether saddr set %s", b.host.Name.MAC())
	unpinUnlessIn := func(nodes *setSpec) string {
		return fmt.Sprintf("%s daddr . ether daddr != @%s ether daddr set ether saddr %s goto %s", b.ip, nodes.name, restoreSource, name("repin"))
	}

	// A SYN goes to a node that still reports its tuple, and ends the old connection there.
	// Left open, that one would be reported again, and take the pin from the new one.
	b.chain(name("reported_syn"), rules{unpinUnlessIn(b.nextHops), restoreSource, forget(learnedPins), renew})
	b.chain(name("syn"), rules{
		saveChoice + " " + follow(flow, reportedPins) + " goto " + name("reported_syn"),
		restoreSource + " " + forget(learnedPins),
		"goto " + name("choose"),
	})

	// A datagram's pin holds only while its node has a pod.
	unpinDead := unpinUnlessIn(b.liveNodes)
	b.chain(name("reported_datagram"), rules{unpinDead, restoreSource})
	b.chain(name("learned_datagram"), rules{unpinDead, restoreSource, renew})
	b.chain(name("datagram"), rules{
		saveChoice,
		follow(flow, reportedPins) + " goto " + name("reported_datagram"),
		follow(flow, learnedPins) + " goto " + name("learned_datagram"),
		restoreSource + " goto " + name("choose"),
	})
	b.chain(name("flow"), rules{
		"meta l4proto != tcp goto " + name("datagram"),
		bareSYN + " goto " + name("syn"),
		follow(flow, reportedPins) + " return",
		follow(flow, learnedPins) + " goto " + name("renew"),
		"goto " + name("choose"),
	})
	b.chain(name("renew"), rules{renew})

	// The header inside an ICMP error is a reply's: its destination is the client.
	first, later, datagram := "ip frag-off & 0x2000 != 0", "ip frag-off & 0x1fff != 0", "ip saddr . ip daddr . ip id"
	quoted := pinExpression("@th,192,32 . @th,240,16", "@th,160,32 . @th,136,8 . @th,224,16")
	if b.family == model.IPv6 {
		first, later, datagram = "frag more-fragments 1", "frag frag-off != 0", "ip6 saddr . frag id"
		quoted = pinExpression("@th,256,128 . @th,400,16", "@th,128,128 . @th,112,8 . @th,384,16")
	}
	datagram = hashExpression(datagram, pinSeeds[0])
	b.chain(name("later_fragment"), rules{follow(datagram, fragmentPins)})
	b.chain(name("error"), rules{follow(quoted, reportedPins) + " return", follow(quoted, learnedPins)})
	b.chain(name("direct"), rules{
		later + " goto " + name("later_fragment"),
		b.icmpErrors() + " goto " + name("error"),
		"jump " + name("flow"),
		fmt.Sprintf("%s update @%s { %s timeout %s : ether daddr }", first, fragmentPins.name, datagram, fragmentPinTimeout),
	})
}
