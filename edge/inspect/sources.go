package inspect

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
)

// Source is an IPv4 address or an IPv6 /64, which one host can fill, and an estimate of what it sends.
type Source struct {
	Prefix  netip.Prefix `json:"source"`
	Packets float64      `json:"packetsPerSecond"`
	Bytes   float64      `json:"bytesPerSecond"`
}

// SourceTable adds up rates.
type SourceTable map[netip.Prefix]Source

// Add counts a source's rates.
func (t SourceTable) Add(s Source) {
	known := t[s.Prefix]
	t[s.Prefix] = Source{s.Prefix, known.Packets + s.Packets, known.Bytes + s.Bytes}
}

// Busiest returns no more than limit sources, by packets.
func (t SourceTable) Busiest(limit int) []Source {
	all := slices.SortedFunc(maps.Values(t), func(a, b Source) int { return cmp.Or(cmp.Compare(b.Packets, a.Packets), a.Prefix.Compare(b.Prefix)) })
	return all[:min(len(all), limit)]
}

// Sources samples packets for a second. Conntrack would miss those that are dropped, and all of mode Direct.
func Sources(ctx context.Context, q Question) (Answer, error) {
	table := SourceTable{}
	err := sample(ctx, q.FastPath, q.Frontends, func(p packet, weight float64) {
		client := p.Source.Addr()
		table.Add(Source{netip.PrefixFrom(client, min(client.BitLen(), 64)).Masked(), weight, weight * float64(p.size)})
	})
	return Answer{Sources: table.Busiest(q.Limit)}, err
}
