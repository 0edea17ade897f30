package routing

import (
	"encoding/binary"
	"errors"
	"fmt"
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// watcher learns from the kernel's events that something needs a look, so an
// idle agent never has to list routes.
type watcher struct {
	fd     int
	buffer []byte
	// touched lasts until reset.
	touched bool
}

func newWatcher() (*watcher, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open a routing socket: %w", err)
	}
	w := &watcher{fd: fd, buffer: make([]byte, 32<<10)}
	var groups uint32
	for _, group := range []int{
		unix.RTNLGRP_LINK, unix.RTNLGRP_NEIGH,
		unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV4_RULE,
		unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV6_RULE,
	} {
		groups |= 1 << (group - 1)
	}
	if err := errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 1<<20),
		unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}),
	); err != nil {
		return nil, errors.Join(fmt.Errorf("listen for routing events, which needs CAP_NET_ADMIN: %w", err), w.close())
	}
	return w, nil
}

func (w *watcher) close() error { return unix.Close(w.fd) }

func (w *watcher) reset() {
	w.read(func(int) (bool, bool) { return false, false }, 0)
	w.touched = false
}

// read takes in the queued events, of which the given number about routes are our own doing.
func (w *watcher) read(concerns func(device int) (own, uplink bool), ownRoutes int) {
	for {
		size, err := unix.Read(w.fd, w.buffer)
		if errors.Is(err, unix.ENOBUFS) {
			w.touched = true
			continue
		} else if err != nil {
			w.touched = w.touched || ownRoutes < 0
			return
		}
		messages, _ := syscall.ParseNetlinkMessage(w.buffer[:size])
		for _, message := range messages {
			switch message.Header.Type {
			case unix.RTM_NEWROUTE, unix.RTM_DELROUTE:
				if ownTable(tableOf(message.Data)) {
					ownRoutes--
				}
			case unix.RTM_NEWRULE, unix.RTM_DELRULE:
				w.touched = w.touched || ownTable(tableOf(message.Data))
			default:
				w.touched = w.touched || deviceEventMatters(message, concerns)
			}
		}
	}
}

// tableOf reads a route or a rule; the two have headers of one size, and the same attribute for the table.
func tableOf(data []byte) int {
	attributes, _ := nl.ParseRouteAttr(data[min(unix.SizeofRtMsg, len(data)):])
	for _, attribute := range attributes {
		if attribute.Attr.Type == unix.RTA_TABLE && len(attribute.Value) == 4 {
			return int(binary.NativeEndian.Uint32(attribute.Value))
		}
	}
	return 0
}

// deviceEventMatters reads a link, an address or a neighbour; each has its device's index at offset 4.
func deviceEventMatters(message syscall.NetlinkMessage, concerns func(int) (own, uplink bool)) bool {
	if len(message.Data) < unix.SizeofIfAddrmsg {
		return false
	}
	own, uplink := concerns(int(binary.NativeEndian.Uint32(message.Data[4:])))
	switch message.Header.Type {
	case unix.RTM_NEWADDR, unix.RTM_DELADDR:
		const scopeOffset = 3
		return own || message.Data[scopeOffset] == unix.RT_SCOPE_UNIVERSE
	case unix.RTM_NEWLINK, unix.RTM_DELLINK:
		return own || uplink || mayBeExternal(message.Data)
	}
	return own
}

// mayBeExternal is false for the links of pods, and for a bridge's reports on its ports.
func mayBeExternal(message []byte) bool {
	if len(message) < unix.SizeofIfInfomsg || message[0] != unix.AF_UNSPEC {
		return false
	}
	link, err := netlink.LinkDeserialize(nil, message)
	return err != nil || !isPair(link)
}
