package iptables

import (
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/internal/nl"
	"github.com/edgelb/edgelb/edge/model"
)

var generationRequest = nl.NFTables(unix.NFT_MSG_GETGEN, 0, unix.AF_UNSPEC)

// nftWatcher follows the generation of nf_tables, which every transaction in
// the namespace raises by one.
type nftWatcher struct {
	generation uint32
	socket     nftSocket
}

func (w *nftWatcher) changed() (bool, error) {
	before := w.generation
	err := w.socket.query(generationRequest, func(a nl.Attributes) { w.generation = a.Number(unix.NFTA_GEN_ID) })
	return w.generation != before, err
}

func (w *nftWatcher) wrote(e edit) error {
	w.generation += uint32(len(e))
	return nil
}

// nftTables returns those of iptables' tables that exist in nf_tables.
func nftTables(family model.Family) ([]table, error) {
	protocol := byFamily[uint8](family, unix.NFPROTO_IPV4, unix.NFPROTO_IPV6)
	var used []table
	err := nftQuery(nl.NFTables(unix.NFT_MSG_GETTABLE, unix.NLM_F_DUMP, protocol), func(a nl.Attributes) {
		if t := table(a.Text(unix.NFTA_TABLE_NAME)); slices.Contains(tables, t) {
			used = append(used, t)
		}
	})
	return used, err
}

func kernelHasNFTables() (answered bool) {
	_ = nftQuery(generationRequest, func(nl.Attributes) { answered = true })
	return answered
}

func nftQuery(header nl.Header, each func(nl.Attributes)) error {
	var socket nftSocket
	defer socket.close()
	return socket.query(header, each)
}

// nftSocket is opened by its first query. One that is dropped is closed by the collector.
type nftSocket struct{ conn *nl.Conn }

func (s *nftSocket) close() {
	if s.conn != nil {
		_ = s.conn.Close()
	}
}

// query hands over each answer, and none from a kernel without nf_tables.
func (s *nftSocket) query(header nl.Header, each func(nl.Attributes)) (err error) {
	if s.conn == nil {
		if s.conn, err = nl.Open(unix.NETLINK_NETFILTER); err == nil {
			runtime.AddCleanup(s, func(conn *nl.Conn) { _ = conn.Close() }, s.conn)
		}
	}
	if err == nil {
		var request nl.Encoder
		request.Request(header, nil)
		err = s.conn.Exchange(request.Buffer, func(m nl.Message) { each(m.Netfilter()) })
	}
	if err != nil && !nl.Unsupported(err) {
		return fmt.Errorf("asking nf_tables: %w", err)
	}
	return nil
}
