package iptables

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// The tags of a frontend's chains in the filter table. Neither chain names an
// endpoint, so their counters outlive changes of pods.
const (
	countTag = "CNT"
	limitTag = "LIM"
)

func isLimited(f *plan.Frontend) bool  { return f.Limits.NewPerSecond > 0 || f.Limits.Open > 0 }
func isMeasured(f *plan.Frontend) bool { return f.Announced || f.FromEdge != nil || isLimited(f) }

// measurement limits each source over all ports of the service, and counts what passes.
func (f frontendRules) measurement() {
	if !isMeasured(f.Frontend) {
		return
	}
	if isLimited(f.Frontend) {
		var limits []string
		if f.Limits.NewPerSecond > 0 {
			limits = append(limits, rule(rateAbove(f.family, f.Owner, f.Limits.NewPerSecond), drop))
		}
		if f.Limits.Open > 0 {
			// connlimit counts for each rule, so the service's ports share one. Its
			// verdict comes back in the packet's masquerade bit, which nothing else reads.
			bit := f.marks.Masquerade
			count := f.chain(filter, hashedName("OPEN", fmt.Sprint(f.Owner, f.Limits.Open)),
				markPacket(0, bit), rule(openAbove(f.family, f.Limits.Open), markPacket(bit, bit)))
			limits = append(limits, count, rule("-m mark --mark", markValue(bit, bit), drop))
		}
		f.leaf(limited.leaf(f.selector, f.own(filter, limitTag, limits...)))
	}
	f.leaf(measured.leaf(f.selector, f.own(filter, countTag, firstPacket, original, reply)))
}

func rateAbove(family model.Family, owner model.Owner, perSecond uint32) string {
	const (
		ticksPerSecond = 1_000_000 // hashlimit stores the time between packets
		sources        = 65536
	)
	burst := min(perSecond, ticksPerSecond)
	rate := ticksPerSecond / (ticksPerSecond / burst)
	// A table keeps the rate that it was made with, so a new rate needs a new name.
	name := "edgelb" + digest(fmt.Sprint(owner, perSecond))[:9]
	return rule(
		fmt.Sprintf("-m hashlimit --hashlimit-above %d/sec --hashlimit-burst %d --hashlimit-mode srcip --hashlimit-name %s", rate, burst, name),
		fmt.Sprintf("--hashlimit-htable-size %d --hashlimit-htable-max %d", sources/8, sources),
		byFamily(family, "", "--hashlimit-srcmask 64"))
}

func openAbove(family model.Family, open uint32) string {
	return fmt.Sprintf("-m connlimit --connlimit-above %d --connlimit-mask %d --connlimit-saddr", open, byFamily(family, 32, 64))
}

// Counters implements dataplane.Backend.
func (b *Backend) Counters(ctx context.Context, frontends []plan.FrontendKey) (map[plan.FrontendKey]dataplane.Counters, error) {
	all := map[plan.FrontendKey]dataplane.Counters{}
	for _, s := range b.stacks {
		if !slices.ContainsFunc(frontends, func(key plan.FrontendKey) bool { return model.FamilyOf(key.Address) == s.programs.family }) {
			continue
		}
		var listed string
		for _, t := range []table{filter, raw} {
			// iptables-nft-save would fetch every table, even when asked for one.
			rules, err := run(ctx, "", s.programs.path, "--table", string(t), "--list-rules", "--verbose", "--wait", strconv.Itoa(lockWaitSeconds))
			if err != nil {
				return nil, err
			}
			listed += rules
		}
		byChain := countersByChain(listed)
		for _, key := range frontends {
			counters, measured := byChain[frontendChain(countTag, key)]
			if denials, denying := byChain[frontendChain(denyTag, key)]; measured || denying {
				limits := byChain[frontendChain(limitTag, key)]
				counters.RateDrops, counters.ExcessDrops, counters.DeniedDrops = limits.RateDrops, limits.ExcessDrops, denials.DeniedDrops
				all[key] = counters
			}
		}
	}
	return all, nil
}

// countersByChain reads lines of the form "-A CHAIN MATCHES -c PACKETS BYTES TARGET".
func countersByChain(listed string) map[string]dataplane.Counters {
	byChain := map[string]dataplane.Counters{}
	for line := range strings.Lines(listed) {
		start, count, _ := strings.Cut(strings.TrimPrefix(line, "-A "), " -c ")
		chain, text, _ := strings.Cut(start, " ")
		tag, _, _ := strings.Cut(strings.TrimPrefix(chain, chainPrefix), "-")
		if tag != countTag && tag != limitTag && tag != denyTag {
			continue
		}
		var packets, bytes uint64
		if _, err := fmt.Sscan(count, &packets, &bytes); err != nil {
			continue
		}
		counters := byChain[chain]
		switch {
		case text == firstPacket:
			counters.Connections = packets
		case text == original:
			counters.PacketsIn, counters.BytesIn = packets, bytes
		case text == reply:
			counters.PacketsOut, counters.BytesOut = packets, bytes
		case strings.HasPrefix(text, "-m hashlimit"):
			counters.RateDrops = packets
		case strings.HasPrefix(text, "-m mark") && tag == denyTag:
			counters.DeniedDrops = packets
		case strings.HasPrefix(text, "-m mark"):
			counters.ExcessDrops = packets
		}
		byChain[chain] = counters
	}
	return byChain
}
