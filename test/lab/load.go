package lab

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// A Mix is a number of connections for each habit.
type Mix map[Habit]int

// Total returns the number of connections.
func (m Mix) Total() (total int) {
	for _, count := range m {
		total += count
	}
	return total
}

// HoldMix opens the connections, each habit's in equal parts over the addresses.
func (h *Host) HoldMix(t T, to Addrs, port uint16, mix Mix) (load Load) {
	t.Helper()
	addrs := to.All()
	for habit, count := range mix {
		for i, addr := range addrs {
			if share := (count + i) / len(addrs); share > 0 {
				load = append(load, h.Hold(t, netip.AddrPortFrom(addr, port), share, habit))
			}
		}
	}
	return load
}

// A Load is several sets of held connections, judged as one.
type Load []*Held

func (l Load) all() *Held {
	all := &Held{}
	for _, held := range l {
		all.conns = append(all.conns, held.conns...)
	}
	return all
}

// Without returns a view, not to be closed, of the connections whose pod is on another node.
func (l Load) Without(node *Host) Load {
	rest := l.all()
	rest.conns = slices.DeleteFunc(rest.conns, func(c *heldConn) bool { return strings.Contains(c.first.Pod, "-"+node.Name+"-") })
	return Load{rest}
}

// Conns returns the connections, for their addresses only.
func (l Load) Conns() (conns []net.Conn) {
	for _, c := range l.all().conns {
		conns = append(conns, c.Conn)
	}
	return conns
}

// Sources returns the client's end of each connection.
func (l Load) Sources() (sources []netip.AddrPort) {
	for _, c := range l.all().conns {
		sources = append(sources, netip.MustParseAddrPort(c.LocalAddr().String()))
	}
	return sources
}

// Check is Held.Check for all the sets at once.
func (l Load) Check(limit time.Duration) Replies { return l.all().Check(limit) }

// NoneBroken fails the test unless every connection still works.
func (l Load) NoneBroken(t T) {
	t.Helper()
	l.all().NoneBroken(t)
}

// LongestStall returns the longest wait for an answer that did come.
func (l Load) LongestStall() time.Duration { return l.all().LongestStall() }

// Close closes the connections.
func (l Load) Close() {
	for _, held := range l {
		held.Close()
	}
}

// AwaitBulk waits until each Bulk connection has moved so many more bytes each way, or has failed.
func (l Load) AwaitBulk(t T, bytes int) {
	t.Helper()
	const perRound = 64 << 10
	goals := map[*heldConn]int{}
	for _, c := range l.all().conns {
		if rounds, _ := c.progress(); c.habit == Bulk {
			goals[c] = rounds + 1 + bytes/perRound
		}
	}
	if len(goals) == 0 {
		t.Fatalf("the load has no bulk transfer to wait for")
	}
	Eventually(t, "the bulk transfers have moved on", func() error {
		for c, goal := range goals {
			if rounds, err := c.progress(); err == nil && rounds < goal {
				return fmt.Errorf("the one from %s to %s is %d rounds short", c.LocalAddr(), c.first.Pod, goal-rounds)
			}
		}
		return nil
	})
}

// PeerWithBFD gives every edge, in a lab with NoPeers, sessions to its gateways with graceful
// restart and BFD at 3 × 300 ms, which holds beside other labs.
func (l *Lab) PeerWithBFD(t T) {
	t.Helper()
	l.PeerWithBFDAt(t, 300*time.Millisecond)
}

// PeerWithBFDAt is PeerWithBFD with another interval.
func (l *Lab) PeerWithBFDAt(t T, interval time.Duration) {
	t.Helper()
	for _, gateway := range l.Edges()[0].Gateway.All() {
		l.Apply(t, fmt.Sprintf(`{kind: EdgePeer, metadata: {name: gateway-%d}, spec: {defaultGateway: {ipFamily: %s}, asn: %d, localASN: %d,
  bfd: {intervalMilliseconds: %d, multiplier: 3}, gracefulRestart: {restartTimeSeconds: 120}}}`,
			gateway.BitLen(), familyOf(gateway), RouterASN, EdgeASN, interval.Milliseconds()))
	}
}

// ForgetDatagrams ends the UDP flows to pods that are about to go out of service, since those are meant to move.
func (l Load) ForgetDatagrams(pods ...*Pod) {
	for _, held := range l {
		held.conns = slices.DeleteFunc(held.conns, func(c *heldConn) bool {
			forget := c.habit == Datagrams && slices.ContainsFunc(pods, func(pod *Pod) bool { return pod.Name == c.first.Pod })
			if forget {
				_ = c.Close()
			}
			return forget
		})
	}
}
