package routing

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/plan"
)

// Machine returns the node's addresses, and describes the device that holds
// the given one. If none does, the uplink's MTU is zero.
func (r *Router) Machine(underlay netip.Addr) (plan.Machine, error) {
	addresses, err := dump(func() ([]netlink.Addr, error) { return r.kernel.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return plan.Machine{}, fmt.Errorf("list the node's addresses: %w", err)
	}
	_, err = r.kernel.LinkByName(plan.NativeDevice)
	machine := plan.Machine{HasNativeDevice: err == nil}
	r.uplink = nil
	for _, address := range addresses {
		prefix, ok := netipx.FromStdIPNet(address.IPNet)
		if !ok || address.Scope != unix.RT_SCOPE_UNIVERSE {
			continue
		}
		machine.Addresses = append(machine.Addresses, prefix.Addr())
		if prefix.Addr() == underlay && r.uplink == nil {
			if r.uplink, err = r.kernel.LinkByIndex(address.LinkIndex); err != nil {
				return machine, fmt.Errorf("find the device of %s: %w", underlay, err)
			}
			machine.UplinkMTU, machine.OnLink = r.uplink.Attrs().MTU, []netip.Prefix{prefix.Masked()}
		}
	}
	slices.SortFunc(machine.Addresses, netip.Addr.Compare)
	machine.Addresses = slices.Compact(machine.Addresses)
	if r.uplink != nil && (r.uplink.Attrs().Flags&net.FlagLoopback != 0 || r.uplink.Type() == "dummy") {
		machine.UplinkMTU, machine.OnLink = r.defaultRouteMTU(plan.FamilyOf(underlay)), nil
	}
	return machine, nil
}

// defaultRouteMTU serves a node whose address is on a loopback, as in a routed fabric.
func (r *Router) defaultRouteMTU(family plan.Family) int {
	const ethernetMTU = 1500
	routes, _ := r.kernel.RouteListFiltered(netlinkFamily(family), &netlink.Route{}, netlink.RT_FILTER_DST)
	var mtus []int
	for _, found := range routes {
		for _, path := range pathsOf(found) {
			if link, err := r.kernel.LinkByIndex(path.LinkIndex); err == nil {
				mtus = append(mtus, link.Attrs().MTU)
			}
		}
	}
	if len(mtus) == 0 {
		return ethernetMTU
	}
	return slices.Min(mtus)
}
