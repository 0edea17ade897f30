package nftables

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/internal/nl"
)

const (
	tableFlagDormant = 1
	policyAccept     = 1
)

// dump lists one kind of object in edgelb's table. In each, attribute 1 is the table's name.
func (s *socket) dump(kind uint16, protocol uint8, set string, each func(nl.Attributes)) error {
	var request nl.Encoder
	request.Request(nl.NFTables(kind, unix.NLM_F_DUMP, protocol), func() {
		request.Text(unix.NFTA_TABLE_NAME, TableName)
		if set != "" {
			request.Text(unix.NFTA_SET_ELEM_LIST_SET, set)
		}
	})
	return s.conn.Exchange(request.Buffer, func(message nl.Message) {
		if found := message.Netfilter(); found.Text(unix.NFTA_TABLE_NAME) == TableName {
			each(found)
		}
	})
}

// ownTables returns the families in which edgelb has a table.
func (s *socket) ownTables() []uint8 {
	var protocols []uint8
	for _, protocol := range []uint8{unix.NFPROTO_IPV4, unix.NFPROTO_IPV6, unix.NFPROTO_NETDEV} {
		// A kernel that cannot list tables has none.
		_ = s.dump(unix.NFT_MSG_GETTABLE, protocol, "", func(nl.Attributes) { protocols = append(protocols, protocol) })
	}
	return protocols
}

func (s *socket) inventory(protocol uint8) (inventory, error) {
	found := newInventory()
	err := s.dump(unix.NFT_MSG_GETTABLE, protocol, "", func(a nl.Attributes) {
		found.exists, found.dormant = true, a.Number(unix.NFTA_TABLE_FLAGS)&tableFlagDormant != 0
	})
	if err != nil || !found.exists {
		return found, err
	}
	tags := map[string][]string{}
	return found, errors.Join(
		s.dump(unix.NFT_MSG_GETRULE, protocol, "", func(a nl.Attributes) {
			chain := a.Text(unix.NFTA_RULE_CHAIN)
			// A comment is a type, a length and the text.
			comment := strings.TrimRight(string(a.Get(unix.NFTA_RULE_USERDATA)), "\x00")
			tags[chain] = append(tags[chain], cmp.Or(comment[min(2, len(comment)):], "foreign"))
		}),
		s.dump(unix.NFT_MSG_GETCHAIN, protocol, "", func(a nl.Attributes) {
			name, isBase := a.Text(unix.NFTA_CHAIN_NAME), a.Get(unix.NFTA_CHAIN_HOOK) != nil
			found.chains[name] = fingerprint(isBase, tags[name])
			if isBase && a.Number(unix.NFTA_CHAIN_POLICY) != policyAccept {
				found.chains[name] = ""
			}
		}),
		s.dump(unix.NFT_MSG_GETSET, protocol, "", func(a nl.Attributes) {
			if a.Number(unix.NFTA_SET_FLAGS)&unix.NFT_SET_ANONYMOUS == 0 {
				found.sets[a.Text(unix.NFTA_SET_NAME)] = true
			}
		}),
	)
}

type dumpedElement struct {
	key, value     string
	packets, bytes uint64
}

func (s *socket) dumpElements(protocol uint8, set *setSpec, each func(dumpedElement)) error {
	var starts []dumpedElement
	var ends []string
	err := s.dump(unix.NFT_MSG_GETSETELEM, protocol, set.name, func(list nl.Attributes) {
		for _, a := range list.Get(unix.NFTA_SET_ELEM_LIST_ELEMENTS).All() {
			switch e := parseElement(set, a); {
			case !set.hasEnds():
				each(e)
			case a.Number(unix.NFTA_SET_ELEM_FLAGS)&unix.NFT_SET_ELEM_INTERVAL_END != 0:
				ends = append(ends, e.key)
			default:
				starts = append(starts, e)
			}
		}
	})
	slices.Sort(ends)
	for _, e := range starts {
		e.key += lastBefore(ends, e.key)
		each(e)
	}
	return err
}

func parseElement(set *setSpec, a nl.Attributes) dumpedElement {
	e := dumpedElement{key: string(a.Data(unix.NFTA_SET_ELEM_KEY))}
	if set.interval && !set.hasEnds() {
		last := a.Data(attrElementKeyEnd)
		if last == nil {
			last = []byte(e.key)
		}
		e.key += string(last)
	}
	if set.value != nil {
		data := a.Get(unix.NFTA_SET_ELEM_DATA)
		e.value = string(data.Get(unix.NFTA_DATA_VALUE))
		if data.Get(unix.NFTA_DATA_VERDICT) != nil {
			e.value = verdictText(data.Get(unix.NFTA_DATA_VERDICT))
		}
	}
	if set.counted {
		counter := a.Get(unix.NFTA_SET_ELEM_EXPR).Get(unix.NFTA_EXPR_DATA)
		e.packets, e.bytes = counter.Get(unix.NFTA_COUNTER_PACKETS).Uint(), counter.Get(unix.NFTA_COUNTER_BYTES).Uint()
	}
	return e
}

func verdictText(verdict nl.Attributes) string {
	for word, code := range verdictCodes {
		if code == int32(verdict.Number(unix.NFTA_VERDICT_CODE)) {
			return strings.TrimSpace(word + " " + verdict.Text(unix.NFTA_VERDICT_CHAIN))
		}
	}
	return "another verdict"
}

func (s *socket) elementValue(protocol uint8, e element) (value string, found bool) {
	var request batch
	request.elementList(unix.NFT_MSG_GETSETELEM, protocol, []element{e}, 0)
	err := s.conn.Exchange(request.Buffer, func(message nl.Message) {
		value = parseElement(e.set, message.Netfilter().Get(unix.NFTA_SET_ELEM_LIST_ELEMENTS).Get(unix.NFTA_LIST_ELEM)).value
	})
	return value, err == nil
}
