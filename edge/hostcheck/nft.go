package hostcheck

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"

	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/model"
)

// tableFamily is that of an nftables table.
type tableFamily uint8

// String is empty for the families whose tables see no routed packets.
func (f tableFamily) String() string {
	return map[tableFamily]string{unix.NFPROTO_IPV4: "ip", unix.NFPROTO_IPV6: "ip6", unix.NFPROTO_INET: "inet"}[f]
}

func (f tableFamily) sees(family model.Family) bool {
	return f == unix.NFPROTO_INET || (f == unix.NFPROTO_IPV4) == (family == model.IPv4)
}

// attributes are netlink attributes, read on demand. What is missing or malformed reads as empty.
type attributes []byte

func (a attributes) all() iter.Seq2[uint16, attributes] {
	return func(yield func(uint16, attributes) bool) {
		decoder, err := netlink.NewAttributeDecoder(a)
		for more := err == nil; more && decoder.Next(); {
			decoder.Do(func(value []byte) error { more = yield(decoder.Type(), value); return nil })
		}
	}
}

func (a attributes) get(kind uint16) attributes {
	for found, value := range a.all() {
		if found == kind {
			return value
		}
	}
	return nil
}

func (a attributes) text(kind uint16) string { return unix.ByteSliceToString(a.get(kind)) }

// number reads one in network order, of up to 32 bits; long, of up to 64.
func (a attributes) number(kind uint16) uint32 { return uint32(a.long(kind)) }

func (a attributes) long(kind uint16) (n uint64) {
	for _, b := range a.get(kind) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (a attributes) is(kind uint16, want uint32) bool {
	return a.get(kind) != nil && a.number(kind) == want
}

func (a attributes) value(kind uint16) []byte { return a.get(kind).get(unix.NFTA_DATA_VALUE) }

// word reads a value as a register holds it.
func (a attributes) word(kind uint16) uint32 {
	if value := a.value(kind); len(value) == 4 {
		return binary.NativeEndian.Uint32(value)
	}
	return 0
}

// dumpNFT streams its answers, since another program may have a great many rules.
func dumpNFT(message int, of name, each func(family tableFamily, object attributes)) error {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|message, unix.NLM_F_DUMP)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: uint8(of.family), Version: unix.NFNETLINK_V0})
	for _, attribute := range of.attributes() {
		request.AddData(attribute)
	}
	err := request.ExecuteIter(unix.NETLINK_NETFILTER, 0, func(answer []byte) bool {
		if len(answer) > nl.SizeofNfgenmsg && tableFamily(answer[0]).String() != "" {
			each(tableFamily(answer[0]), answer[nl.SizeofNfgenmsg:])
		}
		return true
	})
	if err == nil || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EPROTONOSUPPORT) {
		return nil // a kernel without nf_tables has no such rules
	}
	return fmt.Errorf("read nftables: %w", err)
}

func eachNFTRule(each func(family, table, chain string, expressions []byte)) error {
	return dumpNFT(unix.NFT_MSG_GETRULE, name{}, func(family tableFamily, rule attributes) {
		each(family.String(), rule.text(unix.NFTA_RULE_TABLE), rule.text(unix.NFTA_RULE_CHAIN), rule.get(unix.NFTA_RULE_EXPRESSIONS))
	})
}

// markWrites follows constants through a rule's expressions, into the marks.
func markWrites(expressions attributes) []markWrite {
	var writes []markWrite
	var value uint32
	for _, expression := range expressions.all() {
		data, loaded := expression.get(unix.NFTA_EXPR_DATA), uint32(0)
		switch expression.text(unix.NFTA_EXPR_NAME) {
		case "immediate":
			loaded = data.word(unix.NFTA_IMMEDIATE_DATA)
		case "bitwise":
			loaded = value&data.word(unix.NFTA_BITWISE_MASK) | data.word(unix.NFTA_BITWISE_XOR)
		case "meta":
			if data.is(unix.NFTA_META_KEY, unix.NFT_META_MARK) && data.get(unix.NFTA_META_SREG) != nil {
				writes = append(writes, markWrite{bits: value})
			}
		case "ct":
			if data.is(unix.NFTA_CT_KEY, unix.NFT_CT_MARK) && data.get(unix.NFTA_CT_SREG) != nil {
				writes = append(writes, markWrite{bits: value, conntrack: true})
			}
		case "target":
			writes = append(writes, targetWrite(data.text(unix.NFTA_TARGET_NAME), data.get(unix.NFTA_TARGET_INFO)))
		}
		value = loaded
	}
	return writes
}
