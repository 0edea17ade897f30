package hostcheck

import (
	"bytes"
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/internal/nl"
	"github.com/edgelb/edgelb/edge/model"
)

// A verdict has nftables' code.
type verdict struct {
	code  int32
	chain string
}

const (
	codeDrop   = 0
	codeAccept = 1
)

func verdictIn(value nl.Attributes) verdict {
	nested := value.Get(unix.NFTA_DATA_VERDICT)
	return verdict{int32(nested.Number(unix.NFTA_VERDICT_CODE)), nested.Text(unix.NFTA_VERDICT_CHAIN)}
}

// An evaluation runs one rule on a packet. What it does not understand may match, and may accept.
type evaluation struct {
	packet
	// tracked is false before conntrack has seen the packet.
	tracked   bool
	elements  func(set string) (all []element, whole bool)
	registers [80]partial

	// These are the results, which count if the rule matches.
	mark    [4]partial
	verdict verdict
	// reversePath is true if the rule has failed the packet on that.
	reversePath bool
}

// run reports whether the rule matches.
func (e *evaluation) run(expressions nl.Attributes) truth {
	matches := yes
	e.verdict = verdict{code: unix.NFT_CONTINUE}
	for _, expression := range expressions.All() {
		if matches = min(matches, e.step(expression.Text(unix.NFTA_EXPR_NAME), expression.Get(unix.NFTA_EXPR_DATA))); matches == no {
			break
		}
	}
	return matches
}

// register returns the bytes from a register on. The first four are 16 bytes long, and those from 8 on are their quarters.
func (e *evaluation) register(number uint32) data {
	offset := 16 * uint64(number)
	if number >= unix.NFT_REG32_00 {
		offset = 16 + 4*uint64(number-unix.NFT_REG32_00)
	}
	return e.registers[min(offset, uint64(len(e.registers))):]
}

// store pads the value to whole words. With none, the register is unknown.
func (e *evaluation) store(number uint32, value data) {
	register := e.register(number)
	if value == nil {
		clear(register)
	}
	copy(register, slices.Concat(value, exactly(make([]byte, -len(value)&3)...)))
}

func (e *evaluation) step(name string, a nl.Attributes) truth {
	switch name {
	case "counter", "log":
	case "reject":
		e.verdict.code = codeDrop
	case "immediate":
		if value := a.Get(unix.NFTA_IMMEDIATE_DATA); value.Get(unix.NFTA_DATA_VERDICT) != nil {
			e.verdict = verdictIn(value)
		} else {
			e.store(a.Number(unix.NFTA_IMMEDIATE_DREG), exactly(value.Get(unix.NFTA_DATA_VALUE)...))
		}
	case "meta":
		if a.Get(unix.NFTA_META_DREG) != nil {
			e.store(a.Number(unix.NFTA_META_DREG), e.meta(a.Number(unix.NFTA_META_KEY)))
		} else if a.Is(unix.NFTA_META_KEY, unix.NFT_META_MARK) {
			copy(e.mark[:], e.register(a.Number(unix.NFTA_META_SREG)))
		}
	case "payload":
		header := map[uint32]data{unix.NFT_PAYLOAD_NETWORK_HEADER: e.networkHeader(), unix.NFT_PAYLOAD_TRANSPORT_HEADER: e.transportHeader()}[a.Number(unix.NFTA_PAYLOAD_BASE)]
		e.store(a.Number(unix.NFTA_PAYLOAD_DREG), header.cut(int(uint16(a.Number(unix.NFTA_PAYLOAD_OFFSET))), int(uint8(a.Number(unix.NFTA_PAYLOAD_LEN)))))
	case "ct":
		return e.conntrack(a)
	case "bitwise":
		var result data // it has no mask if it shifts, or joins two registers
		if mask := a.Data(unix.NFTA_BITWISE_MASK); mask != nil {
			result = e.register(a.Number(unix.NFTA_BITWISE_SREG)).masked(mask, a.Data(unix.NFTA_BITWISE_XOR))
		}
		e.store(a.Number(unix.NFTA_BITWISE_DREG), result)
	case "cmp":
		return compare(e.register(a.Number(unix.NFTA_CMP_SREG)), a.Number(unix.NFTA_CMP_OP), a.Data(unix.NFTA_CMP_DATA))
	case "range":
		value := e.register(a.Number(unix.NFTA_RANGE_SREG))
		within := min(compare(value, unix.NFT_CMP_GTE, a.Data(unix.NFTA_RANGE_FROM_DATA)), compare(value, unix.NFT_CMP_LTE, a.Data(unix.NFTA_RANGE_TO_DATA)))
		return within.negatedIf(a.Is(unix.NFTA_RANGE_OP, unix.NFT_RANGE_NEQ))
	case "lookup":
		return e.lookUp(a)
	case "match":
		return e.xtMatch(a.Text(unix.NFTA_MATCH_NAME), a.Number(unix.NFTA_MATCH_REV), a.Get(unix.NFTA_MATCH_INFO))
	case "target":
		e.xtTarget(a.Text(unix.NFTA_TARGET_NAME), a.Get(unix.NFTA_TARGET_INFO))
	case "fib":
		const strict = unix.NFTA_FIB_F_SADDR | unix.NFTA_FIB_F_IIF
		var result data
		if e.reversePath = e.offPath && a.Is(unix.NFTA_FIB_RESULT, unix.NFT_FIB_RESULT_OIF) && a.Number(unix.NFTA_FIB_FLAGS)&strict == strict; e.reversePath {
			result = exactly(0)
		}
		e.store(a.Number(unix.NFTA_FIB_DREG), result)
	case "queue", "synproxy":
		e.verdict.code = codeAccept
	default:
		clear(e.registers[:])
		return maybe
	}
	return yes
}

func (e *evaluation) meta(key uint32) data {
	switch key {
	case unix.NFT_META_MARK:
		return slices.Clone(e.mark[:])
	case unix.NFT_META_IIFNAME:
		return e.in.nameData()
	case unix.NFT_META_OIFNAME:
		return e.out.nameData()
	case unix.NFT_META_IIF:
		return e.in.indexData()
	case unix.NFT_META_OIF:
		return e.out.indexData()
	case unix.NFT_META_L4PROTO:
		return exactly(e.protocol)
	case unix.NFT_META_NFPROTO:
		return exactly(map[model.Family]byte{model.IPv4: unix.NFPROTO_IPV4, model.IPv6: unix.NFPROTO_IPV6}[e.family])
	}
	return nil
}

func (e *evaluation) conntrack(a nl.Attributes) truth {
	const destinationNAT = 0x20
	var value data
	switch key := a.Number(unix.NFTA_CT_KEY); {
	case a.Get(unix.NFTA_CT_DREG) == nil, !e.tracked:
	case key == unix.NFT_CT_STATE:
		value = word(e.state(), ^uint32(0))
	case e.untracked:
		return no
	case key == unix.NFT_CT_STATUS && e.translated:
		value = word(destinationNAT, destinationNAT)
	case key == unix.NFT_CT_STATUS:
		value = word(0, destinationNAT)
	}
	e.store(a.Number(unix.NFTA_CT_DREG), value)
	return yes
}

func compare(register data, operator uint32, want []byte) truth {
	if operator == unix.NFT_CMP_EQ || operator == unix.NFT_CMP_NEQ {
		return register.equals(want).negatedIf(operator == unix.NFT_CMP_NEQ)
	}
	have, known := register.cut(0, len(want)).bytes()
	if !known {
		return maybe
	}
	order := bytes.Compare(have, want)
	return truthOf(map[uint32]bool{unix.NFT_CMP_LT: order < 0, unix.NFT_CMP_LTE: order <= 0, unix.NFT_CMP_GT: order > 0, unix.NFT_CMP_GTE: order >= 0}[operator])
}

func (e *evaluation) lookUp(a nl.Attributes) truth {
	key := e.register(a.Number(unix.NFTA_LOOKUP_SREG))
	found, member := element{}, maybe
	if all, whole := e.elements(a.Text(unix.NFTA_LOOKUP_SET)); whole {
		found, member = find(all, key)
	}
	switch {
	case a.Get(unix.NFTA_LOOKUP_DREG) == nil:
		return member.negatedIf(a.Number(unix.NFTA_LOOKUP_FLAGS)&unix.NFT_LOOKUP_F_INV != 0)
	case !a.Is(unix.NFTA_LOOKUP_DREG, unix.NFT_REG_VERDICT):
		e.store(a.Number(unix.NFTA_LOOKUP_DREG), nil)
	case member == yes:
		e.verdict = found.verdict
	default:
		e.verdict.code = codeAccept
	}
	return member
}

// find takes elements in the order of their keys, with an interval's end before the next one's start.
func find(all []element, key data) (found element, member truth) {
	intervals := slices.ContainsFunc(all, func(e element) bool { return e.ends })
	for _, e := range all {
		switch equal, reached := key.equals(e.key), compare(key, unix.NFT_CMP_GTE, e.key); {
		case !intervals && equal == yes:
			return e, yes
		case !intervals:
			member = max(member, equal)
		case reached == maybe:
			return e, maybe
		case reached == yes:
			found, member = e, truthOf(!e.ends)
		}
	}
	return found, member
}

// xtMatch reads the matches that iptables-nft leaves to the kernel's xt modules, by the layout of their structs.
func (e *evaluation) xtMatch(name string, revision uint32, info []byte) truth {
	info = slices.Concat(info, make([]byte, 160))
	short := func(at int) uint16 { return binary.NativeEndian.Uint16(info[at:]) }
	switch {
	case name == "comment":
		return yes
	case name == "mark" && revision == 1:
		return data(e.mark[:]).masked(info[4:8], make([]byte, 4)).equals(info[:4]).negatedIf(info[8] != 0)
	case name == "addrtype" && e.hook == hookInput && short(0)|short(4)|short(6)|short(8) == 0:
		const local = 1 << unix.RTN_LOCAL
		return truthOf(short(2)&local != 0)
	case (name == "icmp" || name == "icmp6") && e.isICMP():
		const anyType = 0xff
		return truthOf(info[0] == anyType || uint16(info[0]) == e.port).negatedIf(info[3] != 0)
	case (name == "udp" && info[8] == 0 || name == "tcp" && info[11] == 0) && e.port != 0 && (e.port < short(4) || e.port > short(6)):
		return no
	case (name == "udp" || name == "tcp") && e.port != 0 && short(0) == 0 && short(2) == 0xffff && short(8) == 0 && short(10) == 0:
		return yes
	case name == "multiport" && revision == 1 && info[0] == 1 && e.port != 0:
		const portsAt, rangesAt, invertAt = 2, 32, 47
		listed := false
		for i := range min(int(info[1]), 15) {
			listed = listed || short(portsAt+2*i) <= e.port && e.port <= short(portsAt+2*(i+int(info[rangesAt+i]&1)))
		}
		return truthOf(listed).negatedIf(info[invertAt] != 0)
	case name == "conntrack" && revision >= 2 && e.tracked:
		const flagsAt, invertAt, statesAt, byState, alias, translated, untracked = 146, 148, 150, 1, 1 << 13, 1 << 7, 1 << 8
		state := uint16(stateNew)
		if e.untracked {
			state = untracked
		} else if e.translated {
			state |= translated
		}
		inState := truthOf(short(statesAt)&state != 0).negatedIf(short(invertAt)&byState != 0)
		if flags := short(flagsAt) &^ alias; flags == byState || flags&byState != 0 && inState == no {
			return inState
		}
	}
	return maybe
}

func (e *evaluation) xtTarget(name string, info []byte) {
	switch name {
	case "REJECT":
		e.verdict.code = codeDrop
	case "NFQUEUE", "SYNPROXY", "TPROXY", "CT":
		e.verdict.code = codeAccept
	case "MARK":
		info = slices.Concat(info, make([]byte, 8))
		copy(e.mark[:], data(e.mark[:]).masked(binary.NativeEndian.AppendUint32(nil, ^binary.NativeEndian.Uint32(info[4:])), info[:4]))
	case "CONNMARK", "HMARK":
		clear(e.mark[:])
	}
}
