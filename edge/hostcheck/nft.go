package hostcheck

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/internal/nl"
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

// immediate reads a value as a register holds it.
func immediate(a nl.Attributes, kind uint16) uint32 {
	if value := a.Data(kind); len(value) == 4 {
		return binary.NativeEndian.Uint32(value)
	}
	return 0
}

// dumpNFT streams its answers, since another program may have a great many rules.
func dumpNFT(kind uint16, of name, each func(family tableFamily, object nl.Attributes)) error {
	var request nl.Encoder
	request.Request(nl.NFTables(kind, unix.NLM_F_DUMP, uint8(of.family)), func() {
		if of.table != "" { // A chain's rules and a set's elements are selected by the same two numbers.
			request.Text(unix.NFTA_RULE_TABLE, of.table)
			request.Text(unix.NFTA_RULE_CHAIN, of.name)
		}
	})
	conn, err := nl.Open(unix.NETLINK_NETFILTER)
	var changed error
	if err == nil {
		defer conn.Close()
		err = conn.Exchange(request.Buffer, func(m nl.Message) {
			if m.Header.Flags&unix.NLM_F_DUMP_INTR != 0 {
				changed = netlink.ErrDumpInterrupted
			}
			if object := m.Netfilter(); len(object) > 0 && tableFamily(m.Data[0]).String() != "" {
				each(tableFamily(m.Data[0]), object)
			}
		})
	}
	if err = cmp.Or(err, changed); err == nil || nl.Unsupported(err) {
		return nil // a kernel without nf_tables has no such rules
	}
	return fmt.Errorf("read nftables: %w", err)
}

func eachNFTRule(each func(family, table, chain string, expressions []byte)) error {
	return dumpNFT(unix.NFT_MSG_GETRULE, name{}, func(family tableFamily, rule nl.Attributes) {
		each(family.String(), rule.Text(unix.NFTA_RULE_TABLE), rule.Text(unix.NFTA_RULE_CHAIN), rule.Get(unix.NFTA_RULE_EXPRESSIONS))
	})
}

// markWrites follows constants through a rule's expressions, into the marks.
func markWrites(expressions nl.Attributes) []markWrite {
	var writes []markWrite
	var value uint32
	for _, expression := range expressions.All() {
		data, loaded := expression.Get(unix.NFTA_EXPR_DATA), uint32(0)
		switch expression.Text(unix.NFTA_EXPR_NAME) {
		case "immediate":
			loaded = immediate(data, unix.NFTA_IMMEDIATE_DATA)
		case "bitwise":
			loaded = value&immediate(data, unix.NFTA_BITWISE_MASK) | immediate(data, unix.NFTA_BITWISE_XOR)
		case "meta":
			if data.Is(unix.NFTA_META_KEY, unix.NFT_META_MARK) && data.Get(unix.NFTA_META_SREG) != nil {
				writes = append(writes, markWrite{bits: value})
			}
		case "ct":
			if data.Is(unix.NFTA_CT_KEY, unix.NFT_CT_MARK) && data.Get(unix.NFTA_CT_SREG) != nil {
				writes = append(writes, markWrite{bits: value, conntrack: true})
			}
		case "target":
			writes = append(writes, targetWrite(data.Text(unix.NFTA_TARGET_NAME), data.Get(unix.NFTA_TARGET_INFO)))
		}
		value = loaded
	}
	return writes
}
