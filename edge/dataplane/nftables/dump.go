package nftables

import (
	"cmp"
	"encoding/binary"
	"errors"
	"strings"
	"syscall"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	sizeofNfgenmsg   = 4
	tableFlagDormant = 1
	policyAccept     = 1
)

// attributes indexes one level of netlink attributes by type.
type attributes map[uint16][]byte

func eachAttribute(data []byte, each func(kind uint16, data []byte)) {
	decoder, err := netlink.NewAttributeDecoder(data)
	for err == nil && decoder.Next() {
		decoder.Do(func(data []byte) error {
			each(decoder.Type(), data)
			return nil
		})
	}
}

func parseAttributes(data []byte) attributes {
	parsed := attributes{}
	eachAttribute(data, func(kind uint16, data []byte) { parsed[kind] = data })
	return parsed
}

func attributesOf(message syscall.NetlinkMessage) attributes {
	return parseAttributes(message.Data[min(sizeofNfgenmsg, len(message.Data)):])
}

func (a attributes) in(kind uint16) attributes { return parseAttributes(a[kind]) }

func (a attributes) text(kind uint16) string { return strings.TrimRight(string(a[kind]), "\x00") }

func (a attributes) number(kind uint16) uint64 {
	var padded [8]byte
	data := a[kind][:min(8, len(a[kind]))]
	copy(padded[8-len(data):], data)
	return binary.BigEndian.Uint64(padded[:])
}

// dump lists one kind of object in edgelb's table. In each, attribute 1 is the table's name.
func (s *socket) dump(kind uint16, protocol uint8, set string, each func(attributes)) error {
	var request batch
	end := request.request(kind, unix.NLM_F_DUMP, protocol)
	request.text(unix.NFTA_TABLE_NAME, TableName)
	if set != "" {
		request.text(unix.NFTA_SET_ELEM_LIST_SET, set)
	}
	end()
	return s.exchange(request.buffer, func(message syscall.NetlinkMessage) {
		if found := attributesOf(message); found.text(unix.NFTA_TABLE_NAME) == TableName {
			each(found)
		}
	})
}

// ownTables returns the families in which edgelb has a table.
func (s *socket) ownTables() []uint8 {
	var protocols []uint8
	for _, protocol := range []uint8{unix.NFPROTO_IPV4, unix.NFPROTO_IPV6, unix.NFPROTO_NETDEV} {
		// A kernel that cannot list tables has none.
		_ = s.dump(unix.NFT_MSG_GETTABLE, protocol, "", func(attributes) { protocols = append(protocols, protocol) })
	}
	return protocols
}

func (s *socket) inventory(protocol uint8) (inventory, error) {
	found := newInventory()
	err := s.dump(unix.NFT_MSG_GETTABLE, protocol, "", func(a attributes) {
		found.exists, found.dormant = true, a.number(unix.NFTA_TABLE_FLAGS)&tableFlagDormant != 0
	})
	if err != nil || !found.exists {
		return found, err
	}
	tags := map[string][]string{}
	return found, errors.Join(
		s.dump(unix.NFT_MSG_GETRULE, protocol, "", func(a attributes) {
			chain := a.text(unix.NFTA_RULE_CHAIN)
			// A comment is a type, a length and the text.
			comment := a.text(unix.NFTA_RULE_USERDATA)
			tags[chain] = append(tags[chain], cmp.Or(comment[min(2, len(comment)):], "foreign"))
		}),
		s.dump(unix.NFT_MSG_GETCHAIN, protocol, "", func(a attributes) {
			name, isBase := a.text(unix.NFTA_CHAIN_NAME), a[unix.NFTA_CHAIN_HOOK] != nil
			found.chains[name] = fingerprint(isBase, tags[name])
			if isBase && a.number(unix.NFTA_CHAIN_POLICY) != policyAccept {
				found.chains[name] = ""
			}
		}),
		s.dump(unix.NFT_MSG_GETSET, protocol, "", func(a attributes) {
			if a.number(unix.NFTA_SET_FLAGS)&unix.NFT_SET_ANONYMOUS == 0 {
				found.sets[a.text(unix.NFTA_SET_NAME)] = true
			}
		}),
	)
}

type dumpedElement struct {
	key, value     string
	packets, bytes uint64
}

func (s *socket) dumpElements(protocol uint8, set *setSpec, each func(dumpedElement)) error {
	return s.dump(unix.NFT_MSG_GETSETELEM, protocol, set.name, func(list attributes) {
		eachAttribute(list[unix.NFTA_SET_ELEM_LIST_ELEMENTS], func(_ uint16, data []byte) {
			each(parseElement(set, parseAttributes(data)))
		})
	})
}

func parseElement(set *setSpec, a attributes) dumpedElement {
	e := dumpedElement{key: string(a.in(unix.NFTA_SET_ELEM_KEY)[unix.NFTA_DATA_VALUE])}
	if set.interval {
		last := a.in(attrElementKeyEnd)[unix.NFTA_DATA_VALUE]
		if last == nil {
			last = []byte(e.key)
		}
		e.key += string(last)
	}
	if set.value != nil {
		data := a.in(unix.NFTA_SET_ELEM_DATA)
		e.value = string(data[unix.NFTA_DATA_VALUE])
		if data[unix.NFTA_DATA_VERDICT] != nil {
			e.value = verdictText(data.in(unix.NFTA_DATA_VERDICT))
		}
	}
	if set.counted {
		counter := a.in(unix.NFTA_SET_ELEM_EXPR).in(unix.NFTA_EXPR_DATA)
		e.packets, e.bytes = counter.number(unix.NFTA_COUNTER_PACKETS), counter.number(unix.NFTA_COUNTER_BYTES)
	}
	return e
}

func verdictText(verdict attributes) string {
	for word, code := range verdictCodes {
		if code == int32(verdict.number(unix.NFTA_VERDICT_CODE)) {
			return strings.TrimSpace(word + " " + verdict.text(unix.NFTA_VERDICT_CHAIN))
		}
	}
	return "another verdict"
}

func (s *socket) hasElement(protocol uint8, e element) bool {
	var request batch
	request.elementList(unix.NFT_MSG_GETSETELEM, protocol, []element{e}, 0)
	return s.exchange(request.buffer, func(syscall.NetlinkMessage) {}) == nil
}
