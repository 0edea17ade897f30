package hostcheck

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"

	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// routedFamilies are those whose tables see routed packets.
var routedFamilies = map[uint8]string{unix.NFPROTO_IPV4: "ip", unix.NFPROTO_IPV6: "ip6", unix.NFPROTO_INET: "inet"}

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

// is compares a number in network order.
func (a attributes) is(kind uint16, want uint32) bool {
	value := a.get(kind)
	return len(value) == 4 && binary.BigEndian.Uint32(value) == want
}

// word reads a value as a register holds it.
func (a attributes) word(kind uint16) uint32 {
	if value := a.get(kind).get(unix.NFTA_DATA_VALUE); len(value) == 4 {
		return binary.NativeEndian.Uint32(value)
	}
	return 0
}

// dumpNFT streams its answers, since another program may have a great many rules.
func dumpNFT(message int, each func(family string, object attributes)) error {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|message, unix.NLM_F_DUMP)
	request.AddData(&nl.Nfgenmsg{Version: unix.NFNETLINK_V0})
	err := request.ExecuteIter(unix.NETLINK_NETFILTER, 0, func(answer []byte) bool {
		if len(answer) > nl.SizeofNfgenmsg && routedFamilies[answer[0]] != "" {
			each(routedFamilies[answer[0]], answer[nl.SizeofNfgenmsg:])
		}
		return true
	})
	if err == nil || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EPROTONOSUPPORT) {
		return nil // a kernel without nf_tables has no such rules
	}
	return fmt.Errorf("read nftables: %w", err)
}

func eachNFTRule(each func(family, table, chain string, expressions []byte)) error {
	return dumpNFT(unix.NFT_MSG_GETRULE, func(family string, rule attributes) {
		each(family, rule.text(unix.NFTA_RULE_TABLE), rule.text(unix.NFTA_RULE_CHAIN), rule.get(unix.NFTA_RULE_EXPRESSIONS))
	})
}

func eachDroppingForwardChain(each func(family, table, chain string)) error {
	const drop = 0
	return dumpNFT(unix.NFT_MSG_GETCHAIN, func(family string, chain attributes) {
		if chain.is(unix.NFTA_CHAIN_POLICY, drop) && chain.get(unix.NFTA_CHAIN_HOOK).is(unix.NFTA_HOOK_HOOKNUM, unix.NF_INET_FORWARD) {
			each(family, chain.text(unix.NFTA_CHAIN_TABLE), chain.text(unix.NFTA_CHAIN_NAME))
		}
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
