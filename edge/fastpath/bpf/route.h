// Asks the kernel's routing where a packet leaves. Nothing here changes the packet, so a miss can go to the stack.
#pragma once
#include "packet.h"

struct hop {
	u32 ifindex;
	struct mac destination, source;
};

// Flows to a node are spread over equal routes in this many groups. A route is remembered for about 8 ms.
enum { GROUPS = 8, REMEMBERED_ROUTES = 1024, ROUTE_LIFE_SHIFT = 23 };

struct remembered_route {
	u64 period;
	struct hop hop;
	struct mac node;
	u16 largest;
};
MAP(PERCPU_ARRAY, u32, struct remembered_route, REMEMBERED_ROUTES, PREALLOCATED) node_routes SECTION(".maps");

INLINE long look_up(const struct packet *p, struct bpf_fib_lookup *fib, bool v6, const struct address *from, const struct address *to)
{
	fib->family = v6 ? AF_INET6 : AF_INET;
	copy_address(fib->source, from->word, v6);
	copy_address(fib->destination, to->word, v6);
	return bpf_fib_lookup(p->context, fib, sizeof *fib, 0);
}

// Any device but an uplink may need more than an Ethernet header.
INLINE bool take_hop(const struct packet *p, const struct bpf_fib_lookup *fib, struct hop *hop)
{
	hop->ifindex = fib->ifindex;
	hop->destination = *(struct mac *)fib->destination_mac, hop->source = *(struct mac *)fib->source_mac;
	return hop->ifindex == p->ifindex || bpf_map_lookup_elem(&uplinks, &hop->ifindex);
}

// The stack routes a reply, and checks a request's source, while the packet has the pod's address.
INLINE bool route_to_client(const struct packet *p, struct hop *hop)
{
	const struct flow *f = p->flow;
	struct bpf_fib_lookup fib = {
		.protocol = f->protocol, .source_port = f->source_port, .destination_port = f->destination_port,
		.length = p->wire_size, .ifindex = p->settings->tunnel_ifindex, .tos = p->v6 ? net32(p->tos << 20) : (u32)net32(p->tos << 24),
	};
	return look_up(p, &fib, p->v6, &f->source, &f->destination) == FIB_FOUND && take_hop(p, &fib, hop);
}

INLINE bool passes_reverse_path(const struct packet *p, const struct uplink *uplink, const struct address *pod)
{
	if (p->v6 || uplink->reverse_path == UNCHECKED)
		return true;
	struct bpf_fib_lookup fib = {.length = sizeof(struct ipv4), .ifindex = p->settings->tunnel_ifindex};
	long result = look_up(p, &fib, false, pod, &p->flow->source);
	return (result == FIB_FOUND || result == FIB_NO_NEIGHBOUR) && (uplink->reverse_path == LOOSE || fib.ifindex == p->ifindex);
}

INLINE bool route_to_node(const struct packet *p, const struct mac *mac, const struct node *node, bool outer_v6, u32 hash, struct hop *hop)
{
	u32 group = hash % GROUPS, slot = (mac->word[2] * GROUPS + group) % REMEMBERED_ROUTES;
	u32 size = p->wire_size + p->padding + tunnel_size(outer_v6);
	struct remembered_route *known = bpf_map_lookup_elem(&node_routes, &slot);
	if (!known)
		return false;
	if (known->period == p->now >> ROUTE_LIFE_SHIFT && size <= known->largest && same_mac(&known->node, mac)) {
		*hop = known->hop;
		return true;
	}
	struct bpf_fib_lookup fib = {
		.protocol = UDP, .source_port = group, .destination_port = p->settings->tunnel_port, .length = size, .ifindex = LOOPBACK_IFINDEX,
	};
	if (look_up(p, &fib, outer_v6, &p->settings->underlay, &node->underlay) != FIB_FOUND || !take_hop(p, &fib, hop))
		return false;
	*known = (struct remembered_route){p->now >> ROUTE_LIFE_SHIFT, *hop, *mac, size};
	return true;
}
