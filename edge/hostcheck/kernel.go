package hostcheck

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/plan"
	"github.com/edgelb/edgelb/edge/routing"
)

// kernel covers the optional features, which only edges use. Without the others the agent does not start.
func kernel(input Input) Result {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return unchecked(Kernel, err)
	}
	release, lacks := unix.ByteSliceToString(name.Release[:]), input.Config.Lacks
	var missing []string
	if lacks.EgressHook {
		missing = append(missing, "the egress hook (Linux 5.16), which pins flows in mode Direct")
	}
	if lacks.HashSeed {
		missing = append(missing, "a multipath hash seed (Linux 6.11), with which edges choose alike in mode Direct")
	}
	if lacks.SYNProxy {
		missing = append(missing, "nft_synproxy and nft_dup_ipv4 on Linux 5.18, which limits.synProxy needs")
	}
	if len(missing) == 0 || !input.Tunnel.OnEdge() {
		return pass(Kernel, "Linux %s", release)
	}
	return fail(Kernel, "Linux %s lacks %s; upgrade the kernel before you use that", release, strings.Join(missing, ", and "))
}

func forwarding(input Input) Result {
	for _, address := range input.Addresses {
		family := plan.FamilyOf(address)
		if !input.Sysctls.Forwards(family) {
			return fail(Forwarding, "%s forwarding is off; set net.ipv%d.conf.all.forwarding=1", family, family)
		}
		if family != plan.IPv4 {
			continue
		}
		// For IPv4 it is the setting of the device on which a packet arrives that counts.
		addresses, _ := netlink.AddrList(nil, netlink.FAMILY_V4)
		for _, held := range addresses {
			if !held.IP.Equal(address.AsSlice()) {
				continue
			}
			if value, _ := input.Sysctls.Get("ipv4/conf/" + held.Label + "/forwarding"); value == "0" {
				return fail(Forwarding, "IPv4 forwarding is off on %s; set net.ipv4.conf.%[1]s.forwarding=1", held.Label)
			}
		}
	}
	return pass(Forwarding, "on")
}

// The gap between the two keeps a table that hovers at one from flapping the result.
const (
	crowdedPercent = 80
	roomyPercent   = 70
)

func (c *Checker) conntrack(sysctls routing.Sysctls) Result {
	used, usedErr := number(sysctls, "netfilter/nf_conntrack_count")
	limit, limitErr := number(sysctls, "netfilter/nf_conntrack_max")
	if err := cmp.Or(usedErr, limitErr); err != nil {
		return unchecked(Conntrack, err)
	}
	if limit == 0 {
		return pass(Conntrack, "the table has no limit")
	}
	c.crowded = 100*used >= crowdedPercent*limit || c.crowded && 100*used >= roomyPercent*limit
	if c.crowded {
		return fail(Conntrack, "the conntrack table of %d entries is nearly full, and a full one drops new connections; raise it with --conntrack-min", limit)
	}
	return pass(Conntrack, "less than %d%% of %d entries in use", crowdedPercent, limit)
}

func number(sysctls routing.Sysctls, name string) (int64, error) {
	text, err := sysctls.Get(name)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(text, 10, 64)
}
