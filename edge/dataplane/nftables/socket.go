package nftables

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/internal/nl"
)

// socket talks to nftables. It stays open, because closing one after a write
// waits for an RCU grace period. It is safe for concurrent use.
type socket struct {
	conn *nl.Conn
	// mu makes a commit and its count one step.
	mu      sync.Mutex
	commits uint32
}

func openSocket() (*socket, error) {
	conn, err := nl.Open(unix.NETLINK_NETFILTER)
	return &socket{conn: conn}, err
}

func (s *socket) close() error { return s.conn.Close() }

// otherCommits rises by one with each transaction in the namespace that another socket makes.
func (s *socket) otherCommits() (count uint32, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var request nl.Encoder
	request.Request(nl.NFTables(unix.NFT_MSG_GETGEN, 0, unix.AF_UNSPEC), nil)
	err = s.conn.Exchange(request.Buffer, func(m nl.Message) { count = m.Netfilter().Number(unix.NFTA_GEN_ID) - s.commits })
	return count, err
}

func (s *socket) commit(b *batch) error {
	if b.empty() {
		return nil
	}
	b.Request(nl.Header{Type: unix.NFNL_MSG_BATCH_END, Resource: unix.NFNL_SUBSYS_NFTABLES}, nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.conn.Exchange(b.Buffer, func(nl.Message) {})
	if err == nil {
		s.commits++
	}
	return err
}

// deleteTable does nothing if there is no such table.
func (s *socket) deleteTable(protocol uint8, name string) error {
	var b batch
	b.deleteTable(protocol, name)
	if err := s.commit(&b); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("delete table %s: %w", name, err)
	}
	return nil
}
