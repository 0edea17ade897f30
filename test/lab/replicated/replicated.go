// Package replicated tells whether an edge could carry a given connection. It is apart from package lab, which the data plane's tests import.
package replicated

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/edgelb/edgelb/edge/dataplane/nftables"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/test/lab"
)

// AwaitPins waits until the edge has a worker's report of each of these TCP connections to a Direct service.
func AwaitPins[Conn net.Conn](t lab.T, edge *lab.Host, conns ...Conn) {
	t.Helper()
	await(t, edge, conns, []string{"nft", "list", "map", "netdev", "edgelb", "reported_pins"}, func(from, to netip.AddrPort) string {
		key, word := nftables.PinKey(model.TCP, from, to), binary.NativeEndian.Uint32
		return fmt.Sprintf("%d . %d . %d ", word(key), word(key[4:]), word(key[8:]))
	})
}

// AwaitEntries waits until the edge has an entry for each of these TCP connections to a DNAT service.
func AwaitEntries[Conn net.Conn](t lab.T, edge *lab.Host, conns ...Conn) {
	t.Helper()
	await(t, edge, conns, []string{"conntrack", "-L", "-p", "tcp"}, func(from, to netip.AddrPort) string {
		return fmt.Sprintf("ESTABLISHED src=%s dst=%s sport=%d dport=%d ", from.Addr(), to.Addr(), from.Port(), to.Port())
	})
}

func await[Conn net.Conn](t lab.T, edge *lab.Host, conns []Conn, list []string, entry func(from, to netip.AddrPort) string) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("%s knows %d connections", edge, len(conns)), func() error {
		known := edge.Run(t, list...)
		for _, conn := range conns {
			from, to := conn.LocalAddr().(*net.TCPAddr).AddrPort(), conn.RemoteAddr().(*net.TCPAddr).AddrPort()
			if !strings.Contains(known, entry(from, to)) {
				return fmt.Errorf("it lacks the one from %s to %s", from, to)
			}
		}
		return nil
	})
}
