package inspect

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/mdlayher/socket"
	"golang.org/x/net/bpf"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/fastpath"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// A sample is read in windows. The kernel counts what does not fit the socket's queue meanwhile,
// so a flood costs the agent no more than windows times windowReads packets.
const (
	sampleTime  = time.Second
	windows     = 20
	windowReads = 1000
	// snapLength holds the longest IPv4 header and the ports.
	snapLength = 64
)

type packet struct {
	conntrack.Tuple
	size int
}

// sample visits packets that come for the frontends from outside, before any rule can drop them.
// A packet's weight is how many packets a second it stands for.
func sample(ctx context.Context, fast *fastpath.Path, frontends []*plan.Frontend, visit func(p packet, weight float64)) error {
	devices, err := net.Interfaces()
	if err != nil {
		return err
	}
	own, wanted := map[int]bool{}, destinationsOf(frontends)
	for _, device := range devices {
		own[device.Index] = strings.HasPrefix(device.Name, model.DevicePrefix)
	}
	// A tap empties its queue, and returns how many packets each one in it stands for.
	var taps []func(each func(packet)) (float64, error)
	shortcut, err := fast.Tap(slices.Collect(maps.Keys(wanted)))
	if err != nil {
		return err
	} else if shortcut != nil {
		defer func() { _ = shortcut.Close() }()
		taps = append(taps, func(each func(packet)) (float64, error) {
			return shortcut.Read(func(flow conntrack.Tuple, size int) { each(packet{flow, size}) })
		})
	}
	for address := range maps.Keys(wanted) {
		tap, err := openTap(address)
		if err != nil {
			return fmt.Errorf("open a packet socket: %w", err)
		}
		defer func() { _ = tap.Close() }()
		taps = append(taps, func(each func(packet)) (float64, error) {
			return readWindow(tap, func(data []byte, from *unix.SockaddrLinklayer) {
				if p, ok := parsePacket(data); ok && from.Pkttype == unix.PACKET_HOST && !own[from.Ifindex] {
					each(p)
				}
			})
		})
	}
	ticker := time.NewTicker(sampleTime / windows)
	defer ticker.Stop()
	var packets []packet
	var weights []float64
	start := time.Now()
	for time.Since(start) < sampleTime {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		for _, tap := range taps {
			before := len(packets)
			weight, err := tap(func(p packet) {
				if wanted.find(p.Protocol, p.Destination) != nil {
					packets = append(packets, p)
				}
			})
			if err != nil {
				return fmt.Errorf("read a sample of packets: %w", err)
			}
			weights = append(weights, slices.Repeat([]float64{weight}, len(packets)-before)...)
		}
	}
	seconds := time.Since(start).Seconds()
	for i, p := range packets {
		visit(p, weights[i]/seconds)
	}
	return nil
}

// openTap binds to the IP protocol and not to all, which would give a packet once for each of a bond, a VLAN and a bridge.
func openTap(address netip.Addr) (*socket.Conn, error) {
	etherType, offset := uint16(unix.ETH_P_IP), uint32(16)
	if address.Is6() {
		etherType, offset = unix.ETH_P_IPV6, 24
	}
	var program []bpf.Instruction
	for word := range slices.Chunk(address.AsSlice(), 4) {
		program = append(program, bpf.LoadAbsolute{Off: offset, Size: 4},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: binary.BigEndian.Uint32(word), SkipTrue: 1}, bpf.RetConstant{})
		offset += 4
	}
	filter, err := bpf.Assemble(append(program, bpf.RetConstant{Val: snapLength}))
	if err != nil {
		return nil, err
	}
	tap, err := socket.Socket(unix.AF_PACKET, unix.SOCK_DGRAM, 0, "packet", nil)
	if err != nil {
		return nil, err
	}
	protocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, etherType))
	if err := errors.Join(tap.SetBPF(filter), tap.Bind(&unix.SockaddrLinklayer{Protocol: protocol})); err != nil {
		return nil, errors.Join(err, tap.Close())
	}
	return tap, nil
}

// readWindow empties the queue, and returns how many packets each one that it read stands for.
func readWindow(tap *socket.Conn, each func([]byte, *unix.SockaddrLinklayer)) (weight float64, err error) {
	raw, err := tap.SyscallConn()
	if err != nil {
		return 0, err
	}
	read := 0
	err = raw.Control(func(fd uintptr) {
		var data [snapLength]byte
		for ; read < windowReads; read++ {
			size, from, err := unix.Recvfrom(int(fd), data[:], unix.MSG_DONTWAIT)
			link, isLink := from.(*unix.SockaddrLinklayer)
			if err != nil || !isLink {
				return
			}
			each(data[:size], link)
		}
	})
	if err != nil || read == 0 {
		return 0, err
	}
	counts, err := tap.GetsockoptTpacketStats(unix.SOL_PACKET, unix.PACKET_STATISTICS)
	if err != nil {
		return 0, err
	}
	return float64(read+int(counts.Drops)) / float64(read), nil
}

// parsePacket fails for a packet whose ports do not follow its IP header.
func parsePacket(data []byte) (p packet, ok bool) {
	var source, destination net.IP
	var ports []byte
	if v4, err := ipv4.ParseHeader(data); err == nil && v4.Version == ipv4.Version && v4.FragOff == 0 {
		source, destination, ports = v4.Src.To4(), v4.Dst.To4(), data[v4.Len:]
		p.Protocol, p.size = model.Protocol(v4.Protocol), v4.TotalLen
	} else if v6, err := ipv6.ParseHeader(data); err == nil && v6.Version == ipv6.Version {
		source, destination, ports = v6.Src, v6.Dst, data[ipv6.HeaderLen:]
		p.Protocol, p.size = model.Protocol(v6.NextHeader), ipv6.HeaderLen+v6.PayloadLen
	}
	if len(ports) < 4 {
		return p, false
	}
	from, _ := netip.AddrFromSlice(source)
	to, _ := netip.AddrFromSlice(destination)
	p.Source, p.Destination = netip.AddrPortFrom(from, binary.BigEndian.Uint16(ports)), netip.AddrPortFrom(to, binary.BigEndian.Uint16(ports[2:]))
	return p, true
}
