package hostcheck

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/announce/bfd"
	"github.com/edgelb/edgelb/edge/model"
)

// A firewallProgram is what a user must ask, for a change to last.
type firewallProgram string

const (
	firewalld    firewallProgram = "firewalld"
	ufw          firewallProgram = "ufw"
	calico       firewallProgram = "Calico's policy for host endpoints"
	iptablesTool firewallProgram = "iptables and its saved rules"
	nftTool      firewallProgram = "nftables and its saved rules"
)

func ownerOf(rules *ruleset, chain name) firewallProgram {
	switch {
	case chain.table == "firewalld":
		return firewalld
	case chain.table == "calico", strings.HasPrefix(chain.name, "cali-"):
		return calico
	case rules.hasChains(chain, "ufw"):
		return ufw
	case chain.family != unix.NFPROTO_INET && (rules.hasChains(chain, "INPUT") || rules.hasChains(chain, "OUTPUT") || rules.hasChains(chain, "PREROUTING")):
		return iptablesTool
	}
	return nftTool
}

// plainName is what a shell, nft and iptables all take for a name and nothing more.
var plainName = regexp.MustCompile(`^[A-Za-z][-\w.]*$`)

func (f firewallProgram) commands(input Input, blocked []blockage) (commands []string) {
	if f == calico {
		return calicoCommands(input)
	}
	for _, b := range blocked {
		switch {
		case f == firewalld:
			if commands = append(commands, b.firewalldCommands()...); b.reversePath {
				commands = append(commands, "sed -i 's/^IPv6_rpfilter=.*/IPv6_rpfilter=no/' /etc/firewalld/firewalld.conf")
			}
		case f == ufw && (b.ownDevice() != "" || !b.isICMP()):
			commands = append(commands, b.ufwCommand())
		case !plainName.MatchString(b.chain.table) || !plainName.MatchString(b.chain.name):
		case f == nftTool:
			if commands = append(commands, b.nftAccept(b.nftMatch())); b.reversePath && input.Config.Marks.Owner != 0 {
				commands = append(commands, b.nftAccept(fmt.Sprintf("meta mark & %#x != 0", input.Config.Marks.Owner))) // the replies
			}
		default:
			commands = append(commands, b.iptablesCommand())
		}
	}
	if f == firewalld && commands != nil {
		commands = append(commands, "firewall-cmd --reload")
	}
	return commands
}

// ownDevice is "in" or "out" if the packet crosses one of edgelb's devices, which admit only what a service has sent.
func (p packet) ownDevice() string {
	switch {
	case strings.HasPrefix(p.in.name, model.DevicePrefix):
		return "in"
	case strings.HasPrefix(p.out.name, model.DevicePrefix):
		return "out"
	}
	return ""
}

func (p packet) protocolName() string {
	return map[uint8]string{unix.IPPROTO_TCP: "tcp", unix.IPPROTO_UDP: "udp", unix.IPPROTO_ICMP: "icmp", unix.IPPROTO_ICMPV6: "icmpv6", unix.IPPROTO_SCTP: "sctp"}[p.protocol]
}

func (b blockage) firewalldCommands() []string {
	const change = "firewall-cmd --permanent "
	policy := func(name, from, to, grant string) []string {
		edit := change + "--policy=" + name + " "
		return []string{change + "--new-policy=" + name, edit + "--add-ingress-zone=" + from, edit + "--add-egress-zone=" + to, edit + grant}
	}
	switch port := fmt.Sprintf("--add-port=%d/%s", b.port, b.protocolName()); {
	case b.ownDevice() != "":
		zone := []string{change + "--new-zone=edgelb", change + "--zone=edgelb --set-target=ACCEPT", change + "--zone=edgelb --add-interface=" + model.DevicePrefix + "+"}
		return append(zone, policy("to-edgelb", "ANY", "edgelb", "--set-target=ACCEPT")...)
	case b.isICMP():
		return policy("edgelb-out", "HOST", "ANY", "--add-protocol=icmp")
	case b.hook == hookOutput:
		return policy("edgelb-out", "HOST", "ANY", port)
	default:
		return policy("edgelb-in", "ANY", "HOST", port)
	}
}

func (b blockage) ufwCommand() string {
	if side := b.ownDevice(); side != "" {
		return fmt.Sprintf("ufw prepend allow %s on %s+", side, model.DevicePrefix)
	}
	return fmt.Sprintf("ufw prepend allow %s %d/%s", map[uint32]string{hookInput: "in", hookOutput: "out"}[b.hook], b.port, b.protocolName())
}

func (p packet) nftMatch() string {
	if side := p.ownDevice(); side != "" {
		return fmt.Sprintf(`%cifname "%s*"`, side[0], model.DevicePrefix)
	} else if p.isICMP() {
		return fmt.Sprintf("%s type %d", p.protocolName(), p.port)
	}
	return fmt.Sprintf("%s dport %d", p.protocolName(), p.port)
}

func (b blocker) nftAccept(match string) string {
	chain := fmt.Sprint(b.chain.family, " ", b.chain.table, " ", b.chain.name)
	if b.handle == 0 {
		return fmt.Sprintf("nft 'add rule %s %s accept'", chain, match)
	}
	return fmt.Sprintf("nft 'insert rule %s handle %d %s accept'", chain, b.handle, match)
}

func (b blockage) iptablesCommand() string {
	match := fmt.Sprintf("-p %s --dport %d", b.protocolName(), b.port)
	if side := b.ownDevice(); side != "" {
		match = fmt.Sprintf("-%c %s+", side[0], model.DevicePrefix)
	} else if b.isICMP() {
		match = fmt.Sprintf("-p %s --%[1]s-type %d", b.protocolName(), b.port)
	}
	place := fmt.Sprint("-I ", b.chain.name, " ", b.number)
	if b.handle == 0 {
		place = "-A " + b.chain.name
	}
	return fmt.Sprintf("%stables-nft -t %s %s %s -j ACCEPT", b.chain.family, b.chain.table, place, match)
}

// calicoCommands use a tier that passes on what it does not allow, so that no endpoint's default changes.
// One policy serves all nodes, so it has all that any of them needs.
func calicoCommands(input Input) []string {
	const apply = `echo '{"apiVersion": "projectcalico.org/v3", %s}' | kubectl apply -f -`
	allow := func(protocol, match string) string {
		return fmt.Sprintf(`{"action": "Allow", "protocol": %q, %s}`, protocol, match)
	}
	ports := func(protocol string, first, second uint16) string {
		return allow(protocol, fmt.Sprintf(`"destination": {"ports": [%d, %d]}`, first, cmp.Or(second, first)))
	}
	rules := []string{ports("UDP", bfd.Port, input.Config.TunnelPort), ports("TCP", bgpPort, input.ReplicationPort)}
	for _, kind := range []int{echoRequest, echoReply} {
		rules = append(rules, allow("ICMP", fmt.Sprintf(`"icmp": {"type": %d}`, kind)))
	}
	for _, kind := range []int{echoRequestV6, echoReplyV6} {
		rules = append(rules, allow("ICMPv6", fmt.Sprintf(`"ipVersion": 6, "icmp": {"type": %d}`, kind)))
	}
	return []string{
		fmt.Sprintf(apply, `"kind": "Tier", "metadata": {"name": "edgelb"}, "spec": {"order": 900, "defaultAction": "Pass"}`),
		fmt.Sprintf(apply, fmt.Sprintf(`"kind": "GlobalNetworkPolicy", "metadata": {"name": "edgelb.nodes"}, "spec": {"tier": "edgelb", `+
			`"selector": "!has(projectcalico.org/namespace)", "types": ["Ingress", "Egress"], "ingress": [%s], "egress": [%[1]s]}`, strings.Join(rules, ", "))),
	}
}
