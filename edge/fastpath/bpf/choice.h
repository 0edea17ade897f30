// Chooses a Direct flow's node by weighted rendezvous hashing. Each node draws an exponential number for the flow,
// and the lowest for its weight wins. So shares are exact, and a change of one node moves flows only to or from it.
#pragma once
#include "frontends.h"

// The agent fills in -ln(1 - i/256), as a fraction of 2^28.
const volatile u32 exponential[257];

struct contest {
	u64 hash, draw, weight;
	struct page_key key;
	struct mac winner;
};
// It is in a map so that the verifier knows nothing of it, and checks each loop only once.
MAP(PERCPU_ARRAY, u32, struct contest, 1, PREALLOCATED) contests SECTION(".maps");

INLINE u64 draw(u64 hash, const struct mac *node)
{
	u64 random = mix(hash ^ mac_number(node));
	u64 step = random >> 56, low = exponential[step];
	return low + ((exponential[step + 1] - low) * (random & 0xffffff) >> 24);
}

// Reports whether a page may follow.
__attribute__((noinline)) int contest_next_page(void)
{
	struct contest *c = only_entry(&contests);
	const struct page *page = c ? bpf_map_lookup_elem(&next_hops, &c->key) : NULL;
	if (!page)
		return false;
	ROLLED for (u32 i = 0; i < HOPS_PER_PAGE && i < page->count; i++) {
		const struct next_hop *hop = &page->hops[i];
		u64 drawn = draw(c->hash, &hop->node);
		if (drawn * c->weight < c->draw * hop->weight)
			c->draw = drawn, c->weight = hop->weight, c->winner = hop->node;
	}
	c->key.page++;
	return page->count == HOPS_PER_PAGE;
}

INLINE bool choose(const struct flow *flow, bool v6, u32 seed, struct mac *node)
{
	struct service service;
	struct contest *c = only_entry(&contests);
	if (!c || !find_service(&service, &flow->destination, v6, flow->protocol, flow->destination_port))
		return false;
	*c = (struct contest){.hash = flow_hash(flow, v6, seed), .draw = 1, .key.list = service.frontend->next_hops};
	ROLLED for (int i = 0; i < MAX_PAGES && contest_next_page(); i++) {}
	*node = c->winner;
	return c->weight;
}

enum part { WHOLE, FIRST_FRAGMENT, LATER_FRAGMENT, UNREADABLE };

// Unlike parse, this takes SCTP, IPv4 options and fragments. The packet begins with its IP header.
INLINE enum part read_flow(struct __sk_buff *skb, bool v6, struct flow *flow)
{
	u32 offset = ip_size(v6);
	bool more = false, later = false;
	*flow = (struct flow){.v6 = v6};
	if (v6) {
		struct ipv6 ip;
		struct { u8 protocol, unused; be16 position; be32 id; } fragment;
		if (bpf_skb_load_bytes(skb, 0, &ip, sizeof ip))
			return UNREADABLE;
		flow->source = ip.source, flow->destination = ip.destination, flow->protocol = ip.protocol;
		if (ip.protocol == IPV6_FRAGMENT && !bpf_skb_load_bytes(skb, offset, &fragment, sizeof fragment))
			flow->protocol = fragment.protocol, offset += sizeof fragment, more = true, later = net16(fragment.position) >> 3;
	} else {
		struct ipv4 ip;
		if (bpf_skb_load_bytes(skb, 0, &ip, sizeof ip))
			return UNREADABLE;
		flow->source.word[0] = ip.source, flow->destination.word[0] = ip.destination, flow->protocol = ip.protocol;
		offset = (ip.version_and_size & 0xf) * 4, more = ip.fragment & net16(MORE_FRAGMENTS), later = ip.fragment & net16(FRAGMENT_OFFSET);
	}
	if (later)
		return LATER_FRAGMENT;
	if (bpf_skb_load_bytes(skb, offset, &flow->source_port, 2 * sizeof(be16)))
		return UNREADABLE;
	return more ? FIRST_FRAGMENT : WHOLE;
}

INLINE bool choose_for_packet(struct __sk_buff *skb, bool v6, u32 seed, struct mac *node)
{
	struct flow flow;
	struct cpu *cpu = only_entry(&cpus);
	enum part part = read_flow(skb, v6, &flow);
	if (!cpu || part == UNREADABLE)
		return false;
	if (part == LATER_FRAGMENT)
		*node = cpu->fragments_node;
	else if (!choose(&flow, v6, seed, node))
		*node = (struct mac){};
	if (part == FIRST_FRAGMENT)
		cpu->fragments_node = *node;
	return node->word[0];
}
