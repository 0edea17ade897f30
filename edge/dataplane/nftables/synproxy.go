package nftables

import (
	"fmt"
	"math"

	"sigs.k8s.io/knftables"
)

// While a SYN proxy is loaded, the kernel's hook for it takes each reset from a pod for the refusal of a new
// connection, and gives it the wrong sequence number. It also swallows the SYN-ACK that answers a reused
// port. It does so for its own flows and for every copy, since it takes any entry made over netlink for its own.
//
// No rule can skip the hook, so these flags are disguised on the way past it. The disguises
// have no SYN, RST or ACK, which conntrack allows in no packet of a flow.
const (
	flagFIN, flagSYN, flagRST, flagACK, flagURG = 0x01, 0x02, 0x04, 0x10, 0x20

	disguisedFlags = flagFIN | flagSYN | flagRST | flagACK | flagURG
	// priorityAfterSYNProxy is the only one that follows that hook's.
	priorityAfterSYNProxy = math.MaxInt32
)

var disguises = [...]struct{ flags, as int }{{flagSYN | flagACK, flagURG}, {flagRST, flagFIN}, {flagRST | flagACK, flagFIN | flagURG}}

// hideFromSYNProxy adds the hook that takes the disguise off, and returns the rule that puts it on.
func (b *base) hideFromSYNProxy() rules {
	if !b.uses(b.synProxied) {
		return nil
	}
	// The checksum is left alone, and is right again once the flags are. The next byte is written
	// too, unchanged, since nft 1.0.6 lists a write of the flags alone in a form that it cannot load.
	swap := func(from, to int) string {
		return fmt.Sprintf("tcp flags & %#x == %#x @th,104,16 set @th,104,16 ^ %#x return", disguisedFlags, from, (from^to)<<8)
	}
	var hide, reveal rules
	for _, disguise := range disguises {
		hide, reveal = append(hide, swap(disguise.flags, disguise.as)), append(reveal, swap(disguise.as, disguise.flags))
	}
	b.chain("hide_flags", hide)
	b.chain("reveal_flags", reveal)
	marks := b.host.Marks
	steered := fmt.Sprintf("ct direction reply ct status assured ct mark & %#x { %#x, %#x }", marks.All(), marks.Steer(), marks.Reset())
	b.hook("after_syn_proxy", knftables.FilterType, knftables.PostroutingHook, priorityAfterSYNProxy,
		rules{"tcp flags & (syn | rst | ack) == 0 " + steered + " jump reveal_flags"})
	return rules{"tcp flags & (syn | rst) != 0 " + steered + " jump hide_flags"}
}
