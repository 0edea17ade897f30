package routing

import (
	"net"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/edgelb/edgelb/edge/model"
)

// device is a link and what its addresses say of it.
type device struct {
	netlink.Link
	// uplink is true if it holds the Node's address, or leads to the router from there.
	uplink   bool
	onSubnet bool
}

// deviceTable has the node's devices by index.
type deviceTable map[int]*device

// isPair is true of the kinds of link that CNIs give a pod.
func isPair(link netlink.Link) bool { return link.Type() == "veth" || link.Type() == "netkit" }

// external names the devices by which packets from elsewhere can arrive. Pods
// come and go, so these are listed and not theirs. A kind that is not known
// to lead to pods is external, which exempts nobody from a service's limits.
func (t deviceTable) external() (names []string) {
	bridgesOut := map[int]bool{}
	for _, d := range t {
		bridgesOut[d.Attrs().MasterIndex] = bridgesOut[d.Attrs().MasterIndex] || !isPair(d)
	}
	for index, d := range t {
		attrs := d.Attrs()
		master := t[attrs.MasterIndex]
		switch {
		case attrs.Flags&net.FlagUp == 0, attrs.Flags&net.FlagLoopback != 0, d.Type() == "dummy":
		case master != nil && master.Type() != "vrf": // its packets arrive on the master
		case strings.HasPrefix(attrs.Name, model.DevicePrefix):
		case strings.ContainsAny(attrs.Name, `"'\*+$%@`): // no rule can name it
		case !d.uplink && isPair(d) && !d.onSubnet:
		case !d.uplink && d.Type() == "bridge" && !bridgesOut[index]:
		default:
			names = append(names, attrs.Name)
		}
	}
	slices.Sort(names)
	return names
}

// uplinks leaves out tunnels, devices in a VRF, and bridges, whose packets the rules may have met at a port already.
func (t deviceTable) uplinks(external []string) (uplinks []model.Uplink) {
	tagged := map[int]bool{}
	for _, d := range t {
		tagged[d.Attrs().ParentIndex] = tagged[d.Attrs().ParentIndex] || d.Type() == "vlan"
	}
	for index, d := range t {
		attrs, whole := d.Attrs(), slices.Contains([]string{"device", "bond", "veth"}, d.Type())
		if (whole || slices.Contains([]string{"vlan", "macvlan", "team"}, d.Type())) && attrs.EncapType == "ether" && attrs.MasterIndex == 0 && slices.Contains(external, attrs.Name) {
			uplinks = append(uplinks, model.Uplink{Name: attrs.Name, Cluster: d.uplink, Bare: whole && !tagged[index]})
		}
	}
	slices.SortFunc(uplinks, func(a, b model.Uplink) int { return strings.Compare(a.Name, b.Name) })
	return uplinks
}
