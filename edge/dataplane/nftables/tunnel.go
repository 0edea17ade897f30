package nftables

import (
	"fmt"
	"slices"

	"sigs.k8s.io/knftables"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// addTunnel builds the chains for traffic between edges and workers.
func (b *base) addTunnel() {
	tunnel := b.host.Tunnel
	if model.FamilyOf(tunnel.Address) == b.family {
		b.sets = append(b.sets, b.nodes)
		for _, node := range tunnel.Nodes {
			b.add(b.nodes, addressKey(node.Underlay), "")
		}
	}
	b.addUntracked()
	b.addReturnPaths()
	b.addAdmission()
	b.addLeaving()
}

// fromEdges matches what an edge, this one included, has sent.
func (b *base) fromEdges() string {
	macs := []model.MAC{b.host.Name.MAC()}
	for _, edge := range b.host.Tunnel.Edges() {
		macs = append(macs, edge.Name.MAC())
	}
	return "ether saddr " + literalSet(macs)
}

func (b *base) steer() string {
	return fmt.Sprintf("meta mark set meta mark | %#x", b.host.Marks.Owned(b.host.Marks.Steer()))
}

func (b *base) steeredUntracked() string {
	return fmt.Sprintf("ct state untracked meta mark & %#[1]x == %#[1]x", b.host.Marks.Owned(b.host.Marks.Steer()))
}

func (b *base) clampMSS() string {
	return fmt.Sprintf("tcp option maxseg size set %d", b.host.Tunnel.MTU-b.headers)
}

func (b *base) icmpErrors() string {
	if b.family == model.IPv4 {
		return "icmp type { destination-unreachable, time-exceeded, parameter-problem }"
	}
	return "icmpv6 type { destination-unreachable, packet-too-big, time-exceeded, parameter-problem }"
}

func (b *base) addUntracked() {
	tunnel := b.host.Tunnel
	var in, device rules
	out := b.correctReplies()
	if model.FamilyOf(tunnel.Address) == b.family {
		in.add("udp dport %d %s daddr %s notrack accept", tunnel.Port, b.ip, tunnel.Address)
		out.add("udp dport %d %s daddr @%s notrack accept", tunnel.Port, b.ip, b.nodes.name)
	}
	// The answer to an untracked probe would be invalid, which firewalls drop. In IPv4 it leaves by the uplink.
	if b.family == model.IPv6 {
		out.add("icmpv6 type echo-reply %s notrack accept", toDevices)
	} else if tunnel.Address.Is4() {
		out.add("icmp type echo-reply ip length %d ip daddr @%s notrack accept", plan.ProbeLength, b.nodes.name)
	}
	in.add("%s goto raw_from_device", fromDevices)
	device.add("%s type { echo-request, echo-reply } fib daddr type local notrack accept", b.icmp)
	b.lookUp(&device, b.stateless, b.fromEdges()+" "+b.destination+" vmap @%s")
	b.chain("raw_from_device", device)

	if b.table.has(b.ecmpAddresses) {
		var ecmp rules
		b.lookUp(&ecmp, b.connections, bareSYN+" "+b.destination+" @%s")
		b.lookUp(&ecmp, b.ecmp, b.destination+" @%s notrack "+b.steer()+" accept")
		ecmp.add("%s notrack %s", b.icmpErrors(), b.steer())
		b.chain("ecmp", ecmp)
		in.add("%s daddr @%s %sgoto ecmp", b.ip, b.ecmpAddresses.name, b.outsiders())
	}
	if b.table.has(b.statelessSources) {
		// Clients inside the cluster came by a tracked path, and their replies must too.
		b.sets = append(b.sets, b.trackedClients)
		outside := fmt.Sprintf("%s daddr != @%s ", b.ip, b.trackedClients.name)
		if cluster := plan.PrefixesOf(tunnel.Cluster, b.family); len(cluster) > 0 {
			outside += fmt.Sprintf("%s daddr != %s ", b.ip, literalSet(cluster))
		}
		for _, r := range []*rules{&in, &out} {
			r.add("%s @%s %snotrack %s", b.source, b.statelessSources.name, outside, b.steer())
		}
	}
	b.hook("raw_prerouting", knftables.FilterType, knftables.PreroutingHook, priorityRaw, in)
	b.hook("raw_output", knftables.FilterType, knftables.OutputHook, priorityRaw, out)
}

// noteTrackedClients remembers who reached a stateless endpoint through conntrack. No Node
// need list the range of such a pod. The time is longer than a UDP flow's in conntrack.
func (b *base) noteTrackedClients() (r rules) {
	if b.host.Tunnel != nil && b.table.has(b.statelessSources) {
		r.add("ct direction original %s @%s update @%s { %s saddr timeout 3m }", b.destination, b.statelessSources.name, b.trackedClients.name, b.ip)
	}
	return r
}

func viaEdge(id model.EdgeID) string { return fmt.Sprintf("via_edge_%d", id) }

// addReturnPaths turns conntrack marks into packet marks, which choose a routing table.
func (b *base) addReturnPaths() {
	marks := b.host.Marks
	var restore rules
	if b.host.Tunnel.Edge {
		restore.add("ct mark & %#x == %#x ct direction original %s accept", marks.All(), marks.Steer(), b.steer())
	}
	restore.add("ct mark & %#[1]x == %#[1]x accept", marks.Mask)

	var ids []model.EdgeID
	for _, edge := range b.host.Tunnel.Edges() {
		ids = append(ids, edge.ID)
	}
	slices.Sort(ids)
	var paths []string
	for _, id := range slices.Compact(ids) {
		mark := marks.Return(id)
		b.chain(viaEdge(id), rules{fmt.Sprintf("ct mark set ct mark & %#[1]x | %#[3]x meta mark set meta mark & %#[2]x | %#[3]x accept",
			^marks.All(), ^marks.Mask, marks.Owned(mark))})
		paths = append(paths, fmt.Sprintf("%#x : goto %s", mark, viaEdge(id)))
	}
	if len(paths) > 0 {
		restore.add("ct direction reply ct mark & %#x vmap %s", marks.All(), braces(paths))
		// The flow's edge has left the cluster; any other has a copy of it.
		restore.add("ct direction reply %s goto %s", b.owned("ct", marks.Masquerade), viaEdge(ids[0]))
	}
	b.chain("restore_mark", restore)
}

// addAdmission lets in from the devices only what a service can have sent.
func (b *base) addAdmission() {
	marks := b.host.Marks
	var senders []string
	for _, edge := range b.host.Tunnel.Edges() {
		senders = append(senders, fmt.Sprintf("%s : goto %s", edge.Name.MAC(), viaEdge(edge.ID)))
	}
	// Every packet sets the return path, so that it follows a flow to another edge.
	var learn rules
	if len(senders) > 0 {
		learn.add("ether saddr vmap %s", braces(senders))
	}
	b.chain("learn_edge", append(learn, "drop"))

	b.chain("reply_from_device", rules{fmt.Sprintf("ct mark & %#x == %#x %s accept", marks.All(), marks.Steer(), b.steer()), "drop"})
	// The same client port, through another address and edge, must not take an open flow's replies.
	b.chain("syn_from_device", rules{b.clampMSS(), bareSYN + " ct direction original ct status assured accept"})

	// Most packets belong to known flows, so those leave after the fewest tests.
	var r rules
	r.add("tcp flags & syn == syn jump syn_from_device")
	r.add("ct direction reply goto reply_from_device")
	r.add("ct mark & %#[1]x == %#[1]x accept", marks.Mask)
	r.add("ct mark & %#x != 0 goto learn_edge", marks.Mask)
	r.add("ct state untracked accept")
	r.add("ct state invalid drop")
	b.sets = append(b.sets, b.hosted)
	r.add("%s @%s goto learn_edge", b.destination, b.hosted.name)
	b.lookUp(&r, b.admitted, b.fromEdges()+" "+b.destination+" @%s goto screen")
	for _, match := range b.table.keys(b.hostedRanges) {
		r.add("%s goto learn_edge", match)
	}
	b.chain("from_device", append(r, "drop"))
}

// noteReset and forgetReset are a packet's last and first rule, so no other sees the Reset mark.
func (b *base) noteReset() rules {
	return b.swapMark("tcp flags & rst == rst ", b.host.Marks.Steer(), b.host.Marks.Reset())
}

func (b *base) forgetReset() rules { return b.swapMark("", b.host.Marks.Reset(), b.host.Marks.Steer()) }

func (b *base) swapMark(match string, from, to uint32) (r rules) {
	if b.host.Tunnel.OnEdge() {
		r.add("%sct mark & %#x == %#x ct mark set ct mark ^ %#x", match, b.host.Marks.All(), from, from^to)
	}
	return r
}

func (b *base) addLeaving() {
	marks := b.host.Marks
	r := b.noteReset()
	if b.host.Tunnel.Edge {
		// A young flow has moved to or from its pod's edge, where its first entry holds the port. It must wait for its copy.
		r.add("ct status & confirmed == 0 ct status snat tcp flags & syn == 0 %s drop", b.owned("ct", marks.Masquerade))
	}
	clamp := rules{toDevices + " " + b.clampMSS()}
	if b.table.has(b.directAddresses) {
		// A Direct reply skips the tunnel, but tells the client how much to send through it.
		clamp.add("%s saddr @%s %s", b.ip, b.directAddresses.name, b.clampMSS())
	}
	b.chain("syn_leaving", clamp)
	r.add("tcp flags & syn == syn jump syn_leaving")
	r = append(r, b.hideFromSYNProxy()...)
	// An outer packet inherits the mark, and would follow the inner one's route.
	unmark := fmt.Sprintf("meta mark set meta mark & %#x", ^marks.Owned(marks.Mask))
	r.add("%s %s accept", toDevices, unmark)
	// While someone has removed a return route, a reply must not leave with the pod's address.
	r.add("%s ct mark & %#[2]x != %#[2]x ct direction reply drop", b.owned("ct", marks.Masquerade), marks.Mask)
	if b.table.has(b.ecmpAddresses) {
		// Nor may a Direct packet go back to the router, which would return it until its TTL ran out.
		r.add("%s %s daddr @%s drop", b.steeredUntracked(), b.ip, b.ecmpAddresses.name)
	}
	r = append(r, b.noteTrackedClients()...)
	if b.table.has(b.statelessReplies) {
		r.add("%s %s vmap @%s", b.steeredUntracked(), b.source, b.statelessReplies.name)
	}
	b.lookUp(&r, b.outgoing, b.source+" @%s")
	r.add("%s %s", b.owned("meta", 0), unmark)
	b.hook("postrouting", knftables.FilterType, knftables.PostroutingHook, priorityLeaving, r)
}
