package nftables

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/internal/nl"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

const (
	// learnedReads is about 50,000 pins. The kernel walks the map from its start for each read, so a million would take minutes.
	learnedReads = 100
	// serviceHash is where the hash of the service starts in a key.
	serviceHash = 8
)

// PinKey returns the key of a flow's pin.
func PinKey(protocol model.Protocol, client, service netip.AddrPort) []byte {
	return []byte(pinKey(plan.Pin{Protocol: protocol, Client: client, Service: service}))
}

// LearnedPins returns the keys of the frontends' flows that began on this edge, or moved to it, in the last two minutes.
func LearnedPins(frontends []*plan.Frontend) (keys [][]byte, err error) {
	wanted := map[string]bool{}
	for _, f := range frontends {
		for port := int(f.Port); port <= int(f.LastPort()); port++ {
			service := netip.AddrPortFrom(f.Address, uint16(port))
			wanted[string(PinKey(f.Protocol, service, service)[serviceHash:])] = true
		}
	}
	s, err := openSocket()
	if err != nil {
		return nil, err
	}
	defer func() { _ = s.close() }()
	var request nl.Encoder
	request.Request(nl.NFTables(unix.NFT_MSG_GETSETELEM, unix.NLM_F_DUMP, unix.NFPROTO_NETDEV), func() {
		request.Text(unix.NFTA_SET_ELEM_LIST_TABLE, TableName)
		request.Text(unix.NFTA_SET_ELEM_LIST_SET, learnedPins.name)
	})
	if err = s.conn.Send(request.Buffer); err == nil {
		err = s.conn.Receive(learnedReads, func(m nl.Message) {
			if m.Err() != nil {
				return // an edge that cannot pin has no map
			}
			for _, a := range m.Netfilter().Get(unix.NFTA_SET_ELEM_LIST_ELEMENTS).All() {
				if key := parseElement(learnedPins, a).key; len(key) > serviceHash && wanted[key[serviceHash:]] {
					keys = append(keys, []byte(key))
				}
			}
		})
	}
	if err != nil && !errors.Is(err, unix.ENOBUFS) {
		return nil, fmt.Errorf("list pins: %w", err)
	}
	return keys, nil
}
