package fastpath

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
)

// From Linux 6.6 the tc programs hang on pinned tcx links. That is faster than a
// filter, and needs no qdisc, whose coming and going stops a device for a moment.
var tcxPoints = map[hookPoint]ebpf.AttachType{ingress: ebpf.AttachTCXIngress, egress: ebpf.AttachTCXEgress}

func (a *attacher) linkPath(device int, point hookPoint) string {
	return filepath.Join(a.store.Links(), fmt.Sprintf("%d-%d", device, point))
}

// placeLinks returns the programs that it leaves to netlink.
func (a *attacher) placeLinks(device netlink.Link, wanted hooks) (hooks, error) {
	rest := hooks{}
	for point, program := range wanted {
		if _, isTC := tcxPoints[point]; isTC && !a.lacksTCX && a.store.Usable() {
			err := a.placeLink(device.Attrs().Index, point, program)
			if err == nil {
				continue
			}
			if a.lacksTCX = errors.Is(err, ebpf.ErrNotSupported); !a.lacksTCX {
				return nil, fmt.Errorf("attach to %s: %w", device.Attrs().Name, err)
			}
		}
		rest[point] = program
	}
	return rest, nil
}

// placeLink puts a new link last, so that other programs' policy still applies.
func (a *attacher) placeLink(device int, point hookPoint, program *ebpf.Program) error {
	path := a.linkPath(device, point)
	if pinned, err := link.LoadPinnedLink(path, nil); err == nil {
		defer pinned.Close()
		// A link that has lost its device shows none.
		if info, err := pinned.Info(); err == nil && int(info.TCX().Ifindex) == device {
			if id, _ := a.idOf(program); id == uint32(info.Program) {
				return nil
			}
			return pinned.Update(program)
		}
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	made, err := link.AttachTCX(link.TCXOptions{Interface: device, Attach: tcxPoints[point], Program: program})
	if err != nil {
		return err
	}
	defer made.Close()
	return errors.Join(os.MkdirAll(a.store.Links(), 0o700), made.Pin(path))
}

// removeOtherLinks needs no capability.
func (a *attacher) removeOtherLinks(keep map[int]hooks) (err error) {
	if !a.store.Usable() {
		return nil
	}
	var kept []string
	for device, wanted := range keep {
		for point := range wanted {
			kept = append(kept, a.linkPath(device, point))
		}
	}
	found, _ := filepath.Glob(filepath.Join(a.store.Links(), "*"))
	for _, path := range slices.DeleteFunc(found, func(path string) bool { return slices.Contains(kept, path) }) {
		if pinned, openErr := link.LoadPinnedLink(path, nil); openErr == nil {
			_, _ = pinned.Detach(), pinned.Close() // without this, the kernel detaches it a moment later
		}
		err = errors.Join(err, os.Remove(path))
	}
	return err
}

// detachStrayLinks finds by their programs' names the links that are pinned out of sight. Without CAP_SYS_ADMIN it finds none.
func detachStrayLinks() (err error) {
	devices, _ := netlink.LinkList()
	for _, device := range devices {
		for _, point := range tcxPoints {
			found, queryErr := link.QueryPrograms(link.QueryOptions{Target: device.Attrs().Index, Attach: point})
			if queryErr != nil {
				continue
			}
			for _, attached := range found.Programs {
				if id, isLink := attached.LinkID(); isLink && isOurs(attached.ID) {
					if stray, openErr := link.NewFromID(id); openErr == nil {
						err = errors.Join(err, stray.Detach(), stray.Close())
					}
				}
			}
		}
	}
	return err
}

func isOurs(id ebpf.ProgramID) bool {
	program, err := ebpf.NewProgramFromID(id)
	if err != nil {
		return false
	}
	defer program.Close()
	info, err := program.Info()
	return err == nil && strings.HasPrefix(info.Name, "edgelb_")
}
