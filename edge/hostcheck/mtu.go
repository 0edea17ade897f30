package hostcheck

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/plan"
)

const (
	minimumIPv6MTU = 1280
	echoHeader     = 8
	// echoID is fixed, so that all probes of a peer share one conntrack entry.
	echoID = 0xed6e
	// A path counts as too narrow only if it loses every large echo and answers every small one.
	echoRounds = 3
	echoWait   = 500 * time.Millisecond
)

func mtu(ctx context.Context, input Input) Result {
	tunnel := input.Tunnel
	if tunnel == nil {
		return pass(MTU, "no tunnel")
	}
	uplink := input.Machine.UplinkMTU
	if tunnel.OverlayMTU < minimumIPv6MTU && slices.ContainsFunc(input.Addresses, netip.Addr.Is6) {
		return fail(MTU, "the uplink's MTU of %d leaves the tunnel %d, too little for IPv6", uplink, tunnel.OverlayMTU).
			withFix(fmt.Sprintf("raise it to %d or more", uplink+minimumIPv6MTU-tunnel.OverlayMTU))
	}
	narrow, err := narrowPaths(ctx, tunnel.Address, tunnel.Edges(), uplink)
	if err != nil {
		return unchecked(MTU, err)
	}
	if len(narrow) > 0 {
		return fail(MTU, "packets of %d bytes, the uplink's MTU, are lost between here and %s while small ones pass", uplink, strings.Join(narrow, ", ")).
			withFix("give the nodes and the network between them one MTU")
	}
	return pass(MTU, "uplink %d, tunnel %d", uplink, tunnel.MTU)
}

// narrowPaths names the peers that answer a small echo but not one of the given size.
func narrowPaths(ctx context.Context, from netip.Addr, peers []plan.RemoteNode, size int) ([]string, error) {
	if len(peers) == 0 {
		return nil, nil
	}
	e, err := openEchoes(ctx, from, size)
	if err != nil {
		return nil, err
	}
	defer e.conn.Close()
	for round := 0; round < echoRounds && len(peers) > 0; round++ {
		peers = e.suspects(peers)
	}
	var names []string
	for _, peer := range peers {
		names = append(names, string(peer.Name))
	}
	return names, nil
}

type echoes struct {
	conn           net.PacketConn
	request, reply icmp.Type
	// payload fills a packet to the size under test.
	payload []byte
}

// openEchoes lets its packets be fragmented, as the tunnel does.
func openEchoes(ctx context.Context, from netip.Addr, size int) (*echoes, error) {
	e, network, header := &echoes{request: ipv4.ICMPTypeEcho, reply: ipv4.ICMPTypeEchoReply}, "ip4:1", ipv4.HeaderLen
	if from.Is6() {
		e, network, header = &echoes{request: ipv6.ICMPTypeEchoRequest, reply: ipv6.ICMPTypeEchoReply}, "ip6:58", ipv6.HeaderLen
	}
	e.payload = make([]byte, max(1, size-header-echoHeader))
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		var err error
		controlErr := raw.Control(func(fd uintptr) {
			if from.Is4() {
				err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DONT)
			}
		})
		return errors.Join(controlErr, err)
	}}
	var err error
	e.conn, err = config.ListenPacket(ctx, network, from.String())
	return e, err
}

// suspects sends the large echo first, so that its answer is in before the small one's.
func (e *echoes) suspects(peers []plan.RemoteNode) []plan.RemoteNode {
	for _, peer := range peers {
		for _, payload := range [][]byte{e.payload, nil} {
			if packet, err := (&icmp.Message{Type: e.request, Body: &icmp.Echo{ID: echoID, Data: payload}}).Marshal(nil); err == nil {
				_, _ = e.conn.WriteTo(packet, &net.IPAddr{IP: peer.Underlay.AsSlice()}) // a lost echo is a result
			}
		}
	}
	small, large := map[netip.Addr]bool{}, map[netip.Addr]bool{}
	_ = e.conn.SetReadDeadline(time.Now().Add(echoWait))
	buffer := make([]byte, len(e.payload)+echoHeader+ipv6.HeaderLen)
	for slices.ContainsFunc(peers, func(p plan.RemoteNode) bool { return !large[p.Underlay] }) {
		size, sender, err := e.conn.ReadFrom(buffer)
		if err != nil {
			break
		}
		message, err := icmp.ParseMessage(e.reply.Protocol(), buffer[:size])
		if err != nil || message.Type != e.reply {
			continue
		}
		address, _ := netip.ParseAddr(sender.String())
		if echo, ok := message.Body.(*icmp.Echo); ok && echo.ID == echoID {
			small[address], large[address] = true, large[address] || len(echo.Data) > 0
		}
	}
	return slices.DeleteFunc(slices.Clone(peers), func(p plan.RemoteNode) bool { return large[p.Underlay] || !small[p.Underlay] })
}
