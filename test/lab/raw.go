package lab

import (
	"encoding/binary"
	"errors"
	"net"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// SendRaw sends IP packets of one family as they are, whatever their source.
func (h *Host) SendRaw(t T, packets ...[]byte) {
	t.Helper()
	must(t, h.Do(func() error {
		family := unix.AF_INET6
		if packets[0][0]>>4 == 4 {
			family = unix.AF_INET
		}
		socket, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
		if err != nil {
			return err
		}
		defer unix.Close(socket)
		for _, packet := range packets {
			var to unix.Sockaddr = &unix.SockaddrInet4{Addr: [4]byte(packet[16:])}
			if family == unix.AF_INET6 {
				to = &unix.SockaddrInet6{Addr: [16]byte(packet[24:])}
			}
			if err := unix.Sendto(socket, packet, 0, to); err != nil {
				return os.NewSyscallError("sendto", err)
			}
		}
		return nil
	}))
}

// A Capture collects the packets that cross an interface, as tcpdump would.
type Capture struct {
	keep func(Packet) bool

	mu      sync.Mutex
	socket  int
	buffer  []byte
	packets []Packet
}

// Capture keeps the packets that pass the filter, until the test ends, each cut
// to its first 256 bytes. An empty name means every interface. The kernel queues
// them until Packets is called, and has room for some ten thousand.
func (h *Host) Capture(t T, device string, keep func(Packet) bool) *Capture {
	t.Helper()
	c := &Capture{keep: keep, buffer: make([]byte, 2048)}
	must(t, h.Do(func() (err error) {
		var everything [2]byte
		be.PutUint16(everything[:], unix.ETH_P_ALL)
		at := &unix.SockaddrLinklayer{Protocol: binary.NativeEndian.Uint16(everything[:])}
		if device != "" {
			found, err := net.InterfaceByName(device)
			if err != nil {
				return err
			}
			at.Ifindex = found.Index
		}
		if c.socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
			return err
		}
		t.Cleanup(func() { _ = unix.Close(c.socket) })
		return errors.Join(unix.SetsockoptInt(c.socket, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 64<<20), unix.Bind(c.socket, at))
	}))
	return c
}

// Packets returns all that was kept so far. It fails the test if any packet was missed.
func (c *Capture) Packets(t T) []Packet {
	t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		n, from, err := unix.Recvfrom(c.socket, c.buffer, 0)
		if errors.Is(err, unix.EAGAIN) {
			break
		}
		must(t, err)
		packet, ok := parsePacket(c.buffer[:n])
		packet.Outgoing = from.(*unix.SockaddrLinklayer).Pkttype == unix.PACKET_OUTGOING
		if ok && c.keep(packet) {
			packet.Payload = slices.Clone(packet.Payload)
			c.packets = append(c.packets, packet)
		}
	}
	stats, err := unix.GetsockoptTpacketStats(c.socket, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	must(t, err)
	if stats.Drops > 0 {
		t.Fatalf("the capture missed %d packets", stats.Drops)
	}
	return slices.Clone(c.packets)
}

// Await waits until a packet has been kept, and returns the first.
func (c *Capture) Await(t T, what string) Packet {
	t.Helper()
	Eventually(t, what, func() error {
		if len(c.Packets(t)) == 0 {
			return errors.New("no such packet came")
		}
		return nil
	})
	return c.Packets(t)[0]
}
