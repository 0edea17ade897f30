package hostcheck

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/dataplane/routing"
	"github.com/edgelb/edgelb/edge/model"
)

// kernel covers the optional features. Without the others the agent does not start.
func kernel(input Input) Result {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return unchecked(Kernel, err)
	}
	release, lacks := unix.ByteSliceToString(name.Release[:]), input.Config.Lacks
	var missing []string
	fix := "provide that and restart the agent, before a service asks for it"
	for _, gap := range lacks.Features {
		inUse := slices.ContainsFunc(input.Addresses, func(a netip.Addr) bool { return model.FamilyOf(a) == gap.Family })
		edgesOnly := gap.Feature == model.FeaturePins || gap.Feature == model.FeatureSYNProxy || gap.Feature == model.FeatureSourceHash
		if inUse && (!edgesOnly || input.Tunnel.OnEdge()) {
			missing = append(missing, gap.String())
		}
	}
	if !input.Config.ChoosesAlike() && input.Tunnel.OnEdge() {
		if missing == nil {
			fix = "upgrade the kernel before you use that"
		}
		missing = append(missing, "edges that choose alike in mode Direct need the fast path, or the multipath hash seed of Linux 6.11")
	}
	if missing == nil {
		return pass(Kernel, "Linux %s", release)
	}
	return fail(Kernel, "on Linux %s, %s", release, strings.Join(missing, "; ")).withFix(fix)
}

func forwarding(input Input) Result {
	for _, address := range input.Addresses {
		family := model.FamilyOf(address)
		if !input.Sysctls.Forwards(family) {
			return fail(Forwarding, "%s forwarding is off", family).withFix(fmt.Sprintf("set net.ipv%d.conf.all.forwarding=1", family))
		}
		if family != model.IPv4 {
			continue
		}
		// For IPv4 it is the setting of the device on which a packet arrives that counts.
		addresses, _ := netlink.AddrList(nil, netlink.FAMILY_V4)
		for _, held := range addresses {
			if !held.IP.Equal(address.AsSlice()) {
				continue
			}
			if value, _ := input.Sysctls.Get("ipv4/conf/" + held.Label + "/forwarding"); value == "0" {
				return fail(Forwarding, "IPv4 forwarding is off on %s", held.Label).withFix("set net.ipv4.conf." + held.Label + ".forwarding=1")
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
		return fail(Conntrack, "the conntrack table of %d entries is nearly full, and a full one drops new connections", limit).withFix("raise it with --conntrack-min")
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
