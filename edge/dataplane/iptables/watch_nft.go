package iptables

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/model"
)

// nftWatcher follows the generation of nf_tables, which every transaction in
// the namespace raises by one.
type nftWatcher struct {
	generation uint32
	socket     nftSocket
}

func (w *nftWatcher) changed() (bool, error) {
	values, err := w.socket.query(unix.NFT_MSG_GETGEN, 0, unix.AF_UNSPEC, unix.NFTA_GEN_ID)
	if err != nil || len(values) != 1 || len(values[0]) != 4 {
		return false, err
	}
	before := w.generation
	w.generation = binary.BigEndian.Uint32(values[0])
	return w.generation != before, nil
}

func (w *nftWatcher) wrote(e edit) error {
	w.generation += uint32(len(e))
	return nil
}

// nftTables returns those of iptables' tables that exist in nf_tables.
func nftTables(family model.Family) ([]table, error) {
	protocol := byFamily[uint8](family, unix.NFPROTO_IPV4, unix.NFPROTO_IPV6)
	names, err := nftQuery(unix.NFT_MSG_GETTABLE, netlink.Dump, protocol, unix.NFTA_TABLE_NAME)
	var used []table
	for _, name := range names {
		if t := table(strings.TrimRight(string(name), "\x00")); slices.Contains(tables, t) {
			used = append(used, t)
		}
	}
	return used, err
}

func kernelHasNFTables() bool {
	values, _ := nftQuery(unix.NFT_MSG_GETGEN, 0, unix.AF_UNSPEC, unix.NFTA_GEN_ID)
	return len(values) > 0
}

func nftQuery(message netlink.HeaderType, flags netlink.HeaderFlags, protocol uint8, attribute uint16) ([][]byte, error) {
	var socket nftSocket
	defer socket.close()
	return socket.query(message, flags, protocol, attribute)
}

// nftSocket is opened by its first query. One that is dropped is closed by the collector.
type nftSocket struct{ conn *netlink.Conn }

func (s *nftSocket) close() {
	if s.conn != nil {
		_ = s.conn.Close()
	}
}

// query returns one attribute of each answer, and nothing from a kernel without nf_tables.
func (s *nftSocket) query(message netlink.HeaderType, flags netlink.HeaderFlags, protocol uint8, attribute uint16) ([][]byte, error) {
	if s.conn == nil {
		conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
		if errors.Is(err, unix.EPROTONOSUPPORT) {
			return nil, nil
		}
		if err != nil {
			return nil, fmt.Errorf("asking nf_tables: %w", err)
		}
		s.conn = conn
	}
	header := []byte{protocol, unix.NFNETLINK_V0, 0, 0}
	answers, err := s.conn.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | message, Flags: netlink.Request | flags},
		Data:   header,
	})
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EOPNOTSUPP) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("asking nf_tables: %w", err)
	}
	var values [][]byte
	for _, answer := range answers {
		attributes, err := netlink.UnmarshalAttributes(answer.Data[min(len(header), len(answer.Data)):])
		if err != nil {
			return nil, fmt.Errorf("reading the answer of nf_tables: %w", err)
		}
		for _, a := range attributes {
			if a.Type == attribute {
				values = append(values, a.Data)
			}
		}
	}
	return values, nil
}
