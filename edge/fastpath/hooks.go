package fastpath

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/fastpath/bpf"
	"github.com/edgelb/edgelb/edge/model"
)

// What is attached over netlink outlives the agent with no pin, and needs only CAP_NET_ADMIN to remove.
const (
	filterName = "edgelb"
	// filterPriority follows the low numbers that other programs ask for, and precedes those that the kernel picks.
	filterPriority = 84
	filterHandle   = 0xed6e
	// An XDP program has no name that netlink shows. So a filter in this chain, which no packet reaches, has its id for a handle.
	xdpChain = 0xed6e
	// ownQdisc is the class id, otherwise unused, of a filter for which edgelb added the qdisc.
	ownQdisc = 1
)

type hookPoint uint8

const (
	ingress hookPoint = iota
	egress
	driver
)

// hooks are the programs that one device should have.
type hooks map[hookPoint]*ebpf.Program

func pointOf(filter *netlink.BpfFilter) hookPoint {
	switch {
	case filter.Chain != nil && *filter.Chain == xdpChain:
		return driver
	case filter.Parent == netlink.HANDLE_MIN_EGRESS:
		return egress
	}
	return ingress
}

// attacher keeps devices' hooks as they should be.
type attacher struct {
	kernel   *netlink.Handle
	store    bpf.Store
	lacksTCX bool
	ids      map[*ebpf.Program]uint32
	// note is the program in the filter that notes an XDP program's id.
	note *ebpf.Program
}

func programID(program *ebpf.Program) (uint32, error) {
	info, err := program.Info()
	if err != nil {
		return 0, err
	}
	id, _ := info.ID()
	return uint32(id), nil
}

func (a *attacher) idOf(program *ebpf.Program) (id uint32, err error) {
	if a.ids[program] == 0 {
		a.ids[program], err = programID(program)
	}
	return a.ids[program], err
}

// filters returns edgelb's filters on a device, and whether there are others.
func (a *attacher) filters(device netlink.Link) (own []*netlink.BpfFilter, others bool, err error) {
	for _, parent := range []uint32{netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS} {
		found, err := a.kernel.FilterList(device, parent)
		if err != nil {
			return nil, false, fmt.Errorf("list the filters of %s: %w", device.Attrs().Name, err)
		}
		for _, filter := range found {
			ours, ok := filter.(*netlink.BpfFilter)
			// An ingress qdisc gives its filters for either parent.
			if !ok || ours.Name != filterName {
				others = true
			} else if !slices.ContainsFunc(own, func(f *netlink.BpfFilter) bool { return f.Id == ours.Id && f.Handle == ours.Handle }) {
				own = append(own, ours)
			}
		}
	}
	return own, others, nil
}

// sync replaces a program in one step, and adds before it removes.
func (a *attacher) sync(device netlink.Link, wanted hooks) error {
	wanted, err := a.placeLinks(device, wanted)
	if err != nil {
		return err
	}
	own, others, err := a.filters(device)
	if err != nil {
		return err
	}
	madeQdisc := slices.ContainsFunc(own, func(f *netlink.BpfFilter) bool { return f.ClassId == ownQdisc })
	if len(own) == 0 && len(wanted) > 0 {
		if err = a.kernel.QdiscAdd(clsact(device)); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("add a clsact qdisc to %s: %w; %w", device.Attrs().Name, err, model.Fix("provide the kernel modules sch_ingress and cls_bpf"))
		}
		madeQdisc = err == nil
	}
	running := xdpID(device)
	ownsXDP := slices.ContainsFunc(own, func(f *netlink.BpfFilter) bool { return pointOf(f) == driver && f.Handle == running })
	for point, program := range wanted {
		id, err := a.idOf(program)
		if err != nil {
			return err
		}
		if point == driver && running != 0 && !ownsXDP && running != id {
			return fmt.Errorf("%s has another XDP program, with id %d; %w", device.Attrs().Name, running, model.Fix("use --fast-path=tc, which can share the device"))
		}
		if own, err = a.place(device, own, point, program, madeQdisc); err != nil {
			return err
		}
		if point == driver && running != id {
			if err := attachXDP(device, program.FD(), running == 0); err != nil {
				return err
			}
		}
	}
	if ownsXDP && wanted[driver] == nil {
		if err := attachXDP(device, -1, false); err != nil {
			return err
		}
	}
	for _, filter := range own {
		if err := a.kernel.FilterDel(filter); err != nil {
			return fmt.Errorf("remove the filter from %s: %w", device.Attrs().Name, err)
		}
	}
	if len(wanted) == 0 && madeQdisc && !others {
		return a.kernel.QdiscDel(clsact(device))
	}
	return nil
}

// place makes sure of a program's filter, and returns the other filters.
func (a *attacher) place(device netlink.Link, own []*netlink.BpfFilter, point hookPoint, program *ebpf.Program, madeQdisc bool) ([]*netlink.BpfFilter, error) {
	filter := &netlink.BpfFilter{Name: filterName, DirectAction: true, Fd: program.FD(), FilterAttrs: netlink.FilterAttrs{
		LinkIndex: device.Attrs().Index, Parent: netlink.HANDLE_MIN_INGRESS, Handle: filterHandle, Priority: filterPriority, Protocol: unix.ETH_P_ALL,
	}}
	if madeQdisc {
		filter.ClassId = ownQdisc
	}
	switch point {
	case egress:
		filter.Parent = netlink.HANDLE_MIN_EGRESS
	case driver:
		filter.Chain, filter.Handle, filter.Fd = new(uint32(xdpChain)), a.ids[program], a.note.FD()
	}
	if at := slices.IndexFunc(own, func(f *netlink.BpfFilter) bool { return pointOf(f) == point && f.Handle == filter.Handle }); at >= 0 {
		current := point == driver || uint32(own[at].Id) == a.ids[program]
		if own = slices.Delete(own, at, at+1); current {
			return own, nil
		}
	}
	if err := a.kernel.FilterReplace(filter); err != nil {
		return own, fmt.Errorf("add a bpf filter at priority %d to %s: %w", filterPriority, device.Attrs().Name, err)
	}
	return own, nil
}

func clsact(device netlink.Link) netlink.Qdisc {
	return &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: device.Attrs().Index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}}
}

func xdpID(device netlink.Link) uint32 {
	if xdp := device.Attrs().Xdp; xdp != nil {
		return xdp.ProgId
	}
	return 0
}

// attachXDP insists on the driver's hook: the generic one is slower than tc.
func attachXDP(device netlink.Link, fd int, first bool) error {
	flags := unix.XDP_FLAGS_DRV_MODE
	if first {
		flags |= unix.XDP_FLAGS_UPDATE_IF_NOEXIST
	}
	if err := netlink.LinkSetXdpFdWithFlags(device, fd, flags); err != nil {
		return fmt.Errorf("the driver of %s refused the XDP program: %w; %w", device.Attrs().Name, err, model.Fix("use --fast-path=tc"))
	}
	return nil
}

// detachOthers follows sync, and removes the rest of edgelb's programs.
func (a *attacher) detachOthers(keep map[int]hooks) error {
	qdiscs, err := a.kernel.QdiscList(nil)
	if err != nil {
		return fmt.Errorf("list qdiscs: %w", err)
	}
	for _, qdisc := range qdiscs {
		if attrs := qdisc.Attrs(); attrs.Parent == netlink.HANDLE_CLSACT && keep[attrs.LinkIndex] == nil {
			if device, findErr := a.kernel.LinkByIndex(attrs.LinkIndex); findErr == nil { // a pod's may have gone
				err = errors.Join(err, a.sync(device, nil))
			}
		}
	}
	return errors.Join(err, a.removeOtherLinks(keep))
}

// Cleanup removes the programs from the devices, and their pins.
func Cleanup(root string) error {
	a := attacher{kernel: new(netlink.Handle), store: bpf.Store(root)}
	return errors.Join(a.detachOthers(nil), detachStrayLinks(), a.store.Clear())
}
