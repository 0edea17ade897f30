package nftables

import (
	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/internal/nl"
)

// socket talks to nftables. It stays open, because closing one after a write
// waits for an RCU grace period. It is safe for concurrent use.
type socket struct{ conn *nl.Conn }

func openSocket() (*socket, error) {
	conn, err := nl.Open(unix.NETLINK_NETFILTER)
	return &socket{conn}, err
}

func (s *socket) close() error { return s.conn.Close() }

func (s *socket) commit(b *batch) error {
	if b.empty() {
		return nil
	}
	b.Request(nl.Header{Type: unix.NFNL_MSG_BATCH_END, Resource: unix.NFNL_SUBSYS_NFTABLES}, nil)
	return s.conn.Exchange(b.Buffer, func(nl.Message) {})
}
