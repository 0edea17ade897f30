package lab

import (
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"time"
)

// Many kernels track SCTP but have no SCTP sockets, so the lab plays the first
// two packets of the handshake (RFC 9260) over raw ones. The pod's line travels
// as the state cookie of its INIT ACK.
const (
	sctpNetwork   = "ip:132"
	sctpInit      = 1
	sctpInitAck   = 2
	sctpCookie    = 7
	sctpFixedSize = 32 // the common header and the fixed part of the chunk
)

type sctpPacket struct {
	from, to             uint16
	chunk                byte
	verification, ownTag uint32
	cookie               []byte
}

func sctpChecksum(packet []byte) uint32 {
	return crc32.Checksum(slices.Concat(packet[:8], make([]byte, 4), packet[12:]), crc32.MakeTable(crc32.Castagnoli))
}

func (p sctpPacket) encode() []byte {
	b := make([]byte, sctpFixedSize)
	be.PutUint16(b, p.from)
	be.PutUint16(b[2:], p.to)
	be.PutUint32(b[4:], p.verification)
	b[12] = p.chunk
	be.PutUint32(b[16:], p.ownTag)
	be.PutUint32(b[20:], 1<<16) // receive window
	be.PutUint16(b[24:], 1)     // streams out
	be.PutUint16(b[26:], 1)     // streams in
	if p.cookie != nil {
		b = append(be.AppendUint16(be.AppendUint16(b, sctpCookie), uint16(4+len(p.cookie))), p.cookie...)
	}
	be.PutUint16(b[14:], uint16(len(b)-12))
	b = append(b, make([]byte, -len(b)&3)...)
	binary.LittleEndian.PutUint32(b[8:], sctpChecksum(b))
	return b
}

func decodeSCTP(b []byte) (p sctpPacket, ok bool) {
	if len(b) < sctpFixedSize || binary.LittleEndian.Uint32(b[8:]) != sctpChecksum(b) {
		return p, false
	}
	p = sctpPacket{from: be.Uint16(b), to: be.Uint16(b[2:]), verification: be.Uint32(b[4:]), chunk: b[12], ownTag: be.Uint32(b[16:])}
	if end := 12 + int(be.Uint16(b[14:])); end > sctpFixedSize+4 && end <= len(b) {
		p.cookie = b[sctpFixedSize+4 : end]
	}
	return p, true
}

// listenSCTP must be called inside the pod.
func (s *server) listenSCTP(addrs Addrs, ports []uint16) error {
	for _, addr := range addrs.All() {
		socket, err := net.ListenIP(sctpNetwork, &net.IPAddr{IP: addr.AsSlice()})
		if err != nil {
			return err
		}
		s.closeAtEnd(socket)
		go s.serveSCTP(socket, ports)
	}
	return nil
}

func (s *server) serveSCTP(socket *net.IPConn, ports []uint16) {
	buffer := make([]byte, 2048)
	for {
		n, from, err := socket.ReadFromIP(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if init, ok := decodeSCTP(buffer[:n]); ok && init.chunk == sctpInit && slices.Contains(ports, init.to) {
			s.requests.Add(1)
			client, _ := netip.AddrFromSlice(from.IP)
			ack := sctpPacket{from: init.to, to: init.from, chunk: sctpInitAck, verification: init.ownTag, ownTag: rand.Uint32() | 1, cookie: s.line(client, init.to)}
			_, _ = socket.WriteToIP(ack.encode(), from)
		}
	}
}

func (h *Host) askSCTP(r Requests) ([]byte, error) {
	var socket *net.IPConn
	err := h.Do(func() (err error) {
		socket, err = net.DialIP(sctpNetwork, &net.IPAddr{IP: r.From.AsSlice()}, &net.IPAddr{IP: r.To.Addr().AsSlice()})
		return err
	})
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	init := sctpPacket{from: cmp.Or(r.FromPort, h.lab.nextPort()), to: r.To.Port(), chunk: sctpInit, ownTag: rand.Uint32() | 1}
	_ = socket.SetDeadline(time.Now().Add(r.Timeout))
	if _, err := socket.Write(init.encode()); err != nil {
		return nil, err
	}
	buffer := make([]byte, 2048)
	for {
		n, _, err := socket.ReadFromIP(buffer)
		if err != nil {
			return nil, err
		}
		if ack, ok := decodeSCTP(buffer[:n]); ok && ack.verification == init.ownTag && ack.from == init.to && ack.to == init.from {
			return ack.cookie, nil
		}
	}
}

// nextPort hands out source ports for sockets that the kernel gives none.
func (l *Lab) nextPort() uint16 { return uint16(1024 + l.lastPort.Add(1)%60000) }
