package nftables

import (
	"github.com/edgelb/edgelb/edge/plan"
)

// A host-network UDP server that is bound to all addresses answers from the one that
// the route prefers, and conntrack would not know that packet for a reply. So the
// node remembers each flow, and gives the reply the address that the flow asked.

// askers holds the client, its port and the server's port, of the flows to one of the node's addresses.
func (d *dialect) askers(own string) *setSpec {
	return &setSpec{name: "askers_" + digest(own), key: []field{d.address, fieldPort, fieldPort}, dynamic: true, timeout: true}
}

func (d *dialect) addHostAddresses(f *fragment, frontend *plan.Frontend) {
	for _, own := range frontend.HostAddresses {
		f.add(d.hostAddresses, own.String(), "")
		f.sets = append(f.sets, d.askers(own.String()))
	}
}

// noteAskers keeps a flow as long as conntrack keeps an unanswered one.
func (b *base) noteAskers() (r rules) {
	for _, own := range b.table.keys(b.hostAddresses) {
		for _, ours := range []string{"ct direction original " + b.owned("ct", 0), b.steeredUntracked()} {
			r.add("meta l4proto udp %s daddr %s %s update @%s { %[1]s saddr . udp sport . udp dport timeout 30s }", b.ip, own, ours, b.askers(own).name)
		}
	}
	return r
}

func (b *base) correctReplies() (r rules) {
	for _, own := range b.table.keys(b.hostAddresses) {
		r.add("%s saddr != %s %[1]s daddr . udp dport . udp sport @%[3]s %[1]s saddr set %[2]s", b.ip, own, b.askers(own).name)
	}
	return r
}
