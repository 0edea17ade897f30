package nftables

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/sys/unix"
	"sigs.k8s.io/knftables"

	"github.com/edgelb/edgelb/edge/model"
)

// Before commit 0ae8e4cca787, a rule at the egress hook reads an IPv6 packet's ports from too far
// into it. Linux 6.7 has the fix, and so do later releases of some older series, so those are tried.
func mayMisreadPorts() bool {
	var name unix.Utsname
	var major, minor int
	if unix.Uname(&name) == nil {
		_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor) // an odd name counts as old
	}
	return major < 6 || major == 6 && minor < 7
}

func (b *Backend) checkIPv6Pins(ctx context.Context) {
	if b.lacks(model.IPv6, model.FeatureFamily) || b.lacks(model.IPv6, model.FeaturePins) {
		return
	}
	needs := "Linux 6.7, or a kernel with its commit 0ae8e4cca787"
	right, err := b.readsPortsAtEgress(ctx)
	if err != nil {
		b.log.Debug("could not try IPv6 at the egress hook", "error", err)
		needs = "Linux 6.7, or a working ::1 over which to test an older kernel"
	}
	if !right {
		b.gaps.Features = append(b.gaps.Features, model.Gap{Family: model.IPv6, Feature: model.FeaturePins, Needs: needs})
	}
}

// readsPortsAtEgress sends itself a datagram that a rule should drop by its port, and then one with no rule.
func (b *Backend) readsPortsAtEgress(ctx context.Context) (bool, error) {
	conn, err := new(net.ListenConfig).ListenPacket(ctx, "udp6", "[::1]:0")
	if err != nil {
		return false, err
	}
	defer conn.Close()
	self, _ := conn.LocalAddr().(*net.UDPAddr)
	add := probeTransaction(probe{family: knftables.NetDevFamily, hook: egressOfLoopback, rule: fmt.Sprintf("ip6 daddr ::1 udp dport %d drop", self.Port)})
	// A read beyond the packet's end would be made again by other code, which is right.
	const first, second = 64, 65
	if err := b.nft.Run(ctx, add.String()); err != nil {
		return false, err
	}
	_, _ = conn.WriteTo(make([]byte, first), self) // a drop may be reported
	if err := errors.Join(b.kernel.deleteTable(unix.NFPROTO_NETDEV, trialTable), b.kernel.deleteTable(unix.NFPROTO_IPV4, scratchTable)); err != nil {
		return false, err
	}
	_, err = conn.WriteTo(make([]byte, second), self)
	if err := errors.Join(err, conn.SetReadDeadline(time.Now().Add(2*time.Second))); err != nil {
		return false, err
	}
	size, _, err := conn.ReadFrom(make([]byte, second))
	return size == second, err
}
