package health

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
)

const (
	echoHeaderLen = 8
	tokenLen      = 8
	// echoBuffer holds a round of answers from some thousands of nodes.
	echoBuffer = 4 << 20
	// maxDrain keeps a flood of echo replies from holding up a round.
	maxDrain = 1 << 16
	noSocket = -1
)

var errNoDevice = errors.New("the device does not exist")

// echoSockets are raw sockets outside Go's poller: answers wait in the kernel
// until the next round and wake no thread.
type echoSockets struct {
	v4, v6 int
}

func openEchoSockets() (*echoSockets, error) {
	v4, err := openRaw(unix.AF_INET, unix.IPPROTO_ICMP)
	if err != nil {
		return nil, fmt.Errorf("open an ICMP socket (needs CAP_NET_RAW): %w", err)
	}
	s := &echoSockets{v4: v4, v6: noSocket}
	// In both filters a set bit blocks that type.
	err = unix.SetsockoptInt(v4, unix.SOL_RAW, unix.ICMP_FILTER, ^(1 << ipv4.ICMPTypeEchoReply))
	if err == nil {
		err = s.openIPv6()
	}
	if err != nil {
		s.close()
		return nil, fmt.Errorf("set up the echo sockets: %w", err)
	}
	return s, nil
}

func (s *echoSockets) openIPv6() error {
	v6, err := openRaw(unix.AF_INET6, unix.IPPROTO_ICMPV6)
	if errors.Is(err, unix.EAFNOSUPPORT) {
		return nil // a kernel without IPv6 gets no IPv6 probes
	}
	if err != nil {
		return err
	}
	s.v6 = v6
	var filter unix.ICMPv6Filter
	for i := range filter.Data {
		filter.Data[i] = ^uint32(0)
	}
	filter.Data[ipv6.ICMPTypeEchoReply/32] &^= 1 << (ipv6.ICMPTypeEchoReply % 32)
	return unix.SetsockoptICMPv6Filter(v6, unix.SOL_ICMPV6, unix.ICMPV6_FILTER, &filter)
}

func openRaw(family, protocol int) (int, error) {
	fd, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return noSocket, err
	}
	for _, option := range [][2]int{{unix.SO_RCVBUFFORCE, unix.SO_RCVBUF}, {unix.SO_SNDBUFFORCE, unix.SO_SNDBUF}} {
		if unix.SetsockoptInt(fd, unix.SOL_SOCKET, option[0], echoBuffer) != nil {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, option[1], echoBuffer) // as much as the host allows
		}
	}
	return fd, nil
}

func (s *echoSockets) close() {
	for _, fd := range []int{s.v4, s.v6} {
		if fd != noSocket {
			_ = unix.Close(fd)
		}
	}
}

// send names the device for each packet instead of binding the socket to it,
// because an IPv4 answer comes back over the underlay.
func (s *echoSockets) send(from, to netip.Addr, device uint32, id token) error {
	if device == 0 {
		return errNoDevice
	}
	message := icmp.Message{Type: ipv4.ICMPTypeEcho, Body: &icmp.Echo{
		ID:   int(uint16(id)),
		Data: binary.BigEndian.AppendUint64(nil, uint64(id)),
	}}
	if to.Is6() {
		message.Type = ipv6.ICMPTypeEchoRequest
	}
	packet, err := message.Marshal(nil)
	if err != nil {
		return err
	}
	if to.Is4() {
		info := unix.Inet4Pktinfo{Ifindex: int32(device)}
		copy(info.Spec_dst[:], from.AsSlice())
		return unix.Sendmsg(s.v4, packet, unix.PktInfo4(&info), &unix.SockaddrInet4{Addr: to.As4()}, 0)
	}
	control := unix.PktInfo6(&unix.Inet6Pktinfo{Ifindex: device})
	return unix.Sendmsg(s.v6, packet, control, &unix.SockaddrInet6{Addr: to.As16(), ZoneId: device}, 0)
}

// drain reports the token of every queued answer.
func (s *echoSockets) drain(answered func(token)) {
	var packet [128]byte
	for _, fd := range [...]int{s.v4, s.v6} {
		for range maxDrain {
			n, err := unix.Read(fd, packet[:])
			if err != nil {
				break
			}
			// The token ends the packet, with or without an IP header in front.
			if n >= echoHeaderLen+tokenLen {
				answered(token(binary.BigEndian.Uint64(packet[n-tokenLen:])))
			}
		}
	}
}

// deviceIndexes lasts for one round, so a device may be made anew at any time.
type deviceIndexes map[string]uint32

// lookUp returns zero if there is no such device.
func (d deviceIndexes) lookUp(s *echoSockets, name string) uint32 {
	index, ok := d[name]
	if ok {
		return index
	}
	if request, err := unix.NewIfreq(name); err == nil && unix.IoctlIfreq(s.v4, unix.SIOCGIFINDEX, request) == nil {
		index = request.Uint32()
	}
	d[name] = index
	return index
}
