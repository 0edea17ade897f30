package hostcheck

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/edgelb/edgelb/edge/model"
)

// bridge fails if a pod's reply to its neighbour is bridged past the NAT that its request took.
func bridge(input Input) Result {
	addresses, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil && !interrupted(err) {
		return unchecked(Bridge, err)
	}
	var name string
	var commands []string
	for _, held := range addresses {
		address, _ := netip.AddrFromSlice(held.IP)
		if address = address.Unmap(); !slices.ContainsFunc(input.LocalPods, func(p netip.Prefix) bool { return p.Contains(address) }) {
			continue
		}
		setting := map[model.Family]string{model.IPv4: "bridge-nf-call-iptables", model.IPv6: "bridge-nf-call-ip6tables"}[model.FamilyOf(address)]
		if link, err := netlink.LinkByIndex(held.LinkIndex); err == nil && link.Type() == "bridge" {
			if value, _ := input.Sysctls.Get("bridge/" + setting); value != "1" {
				name, commands = link.Attrs().Name, append(commands, "sysctl -w net.bridge."+setting+"=1")
			}
		}
	}
	if commands == nil {
		return pass(Bridge, "no pod bridge bypasses netfilter")
	}
	return fail(Bridge, "bridge %q bypasses netfilter, so a pod that calls a service gets no answer from pods on its own node", name).
		withFix("turn on bridge-nf-call-iptables, also in /etc/modules-load.d and /etc/sysctl.d", append([]string{"modprobe br_netfilter"}, distinct(commands)...)...)
}

// anywhere has addresses that only a default route leads to.
var anywhere = map[model.Family]netip.Addr{model.IPv4: netip.MustParseAddr("192.88.99.1"), model.IPv6: netip.MustParseAddr("3fff::1")}

// replySource fails if a UDP server on the node's wildcard address would answer from another
// address than it was asked at. The nftables back end corrects that for flows that keep their client.
func replySource(input Input) Result {
	for _, f := range input.Frontends {
		if input.Config.Supports(model.FeatureReplySource) && (len(f.Hosted) > 0 || f.FromEdge != nil) {
			continue
		}
		for _, asked := range f.HostAddresses {
			if _, source := routeTo(anywhere[model.FamilyOf(asked)]); source.IsValid() && source != asked {
				return fail(ReplySource, "%s has a host-network UDP endpoint at %s, but the default route prefers the source %s, so the replies of a server that is bound to all addresses are lost", f.Owner, asked, source).
					withFix(fmt.Sprintf("bind the server to %s, or use the nftables back end with mode DNAT or Direct", asked))
			}
		}
	}
	return pass(ReplySource, "no UDP endpoint is known to answer from another address")
}

// The values of the ClusterIPs result, on a node that has kube-proxy's rules.
const (
	ServedByEdgelb    = "edgelb"
	ServedByKubeProxy = "kube-proxy"
	ServedByEither    = "either"
)

func (c *Checker) clusterIPs(input Input) Result {
	says := func(value, message string) Result {
		return Result{Name: ClusterIPs, OK: true, Value: value, Message: message}
	}
	switch {
	case !c.rules.kubeProxy:
		return says("", "no rules of kube-proxy")
	case !input.Config.ServiceProxy:
		return says(ServedByKubeProxy, "kube-proxy serves ClusterIPs and node ports, since serviceProxy is false")
	case input.Config.Dataplane == model.NFTables:
		return says(ServedByEdgelb, "edgelb serves ClusterIPs and node ports, ahead of kube-proxy's rules; set serviceProxy: false to leave them to kube-proxy")
	}
	return says(ServedByEither, "edgelb and kube-proxy both have rules for ClusterIPs and node ports: edgelb serves them if both use one iptables variant, "+
		"and otherwise the one whose NAT table was loaded last; stop kube-proxy, or set serviceProxy: false")
}
