// Writes the headers of a packet that leaves.
#pragma once
#include "conntrack.h"
#include "route.h"

enum { OUTER_TTL = 64, FIRST_OUTER_PORT = 0xc000 };

INLINE bool write_ethernet(const struct packet *p, const struct hop *hop, bool v6)
{
	struct ethernet *ethernet = start(p);
	if ((void *)(ethernet + 1) > end(p))
		return false;
	*ethernet = (struct ethernet){hop->destination, hop->source, ether_type(v6)};
	return true;
}

// Lowers the TTL of the IP packet at a constant offset, and applies the translation if there is one.
INLINE bool write_ip(const struct packet *p, u32 offset, const struct translation *to, enum direction direction)
{
	const struct flow *f = p->flow;
	void *header = start(p) + offset;
	struct udp *udp = header + ip_size(p->v6);
	if ((void *)(udp + 1) > end(p))
		return false;
	u16 change = to ? address_change(direction == ORIGINAL ? &f->destination : &f->source, &to->address, p->v6) : 0;
	if (p->v6) {
		struct ipv6 *ip = header;
		ip->hop_limit--;
		if (to)
			*(direction == ORIGINAL ? &ip->destination : &ip->source) = to->address;
	} else {
		struct ipv4 *ip = header;
		ip->ttl--;
		if (to)
			*(direction == ORIGINAL ? &ip->destination : &ip->source) = to->address.word[0];
		ip->checksum = ~fold((u16)~ip->checksum + change + (u16)~net16(0x0100));
	}
	if (!to)
		return true;
	be16 old_port = direction == ORIGINAL ? f->destination_port : f->source_port;
	*(direction == ORIGINAL ? &udp->destination : &udp->source) = to->port;
	bool tcp = f->protocol == TCP;
	if (!p->has_checksum)
		return true;
	if (p->xdp) {
		if (tcp && (void *)udp + sizeof(struct tcp) > end(p))
			return false;
		u16 *checksum = tcp ? &((struct tcp *)udp)->checksum : &udp->checksum;
		u16 sum = ~fold((u16)~*checksum + change + (u16)~old_port + to->port);
		*checksum = sum || tcp ? sum : 0xffff;
		return true;
	}
	// Only the kernel knows whether the checksum is finished or left to the device.
	u32 at = offset + ip_size(p->v6) + (tcp ? __builtin_offsetof(struct tcp, checksum) : __builtin_offsetof(struct udp, checksum));
	u64 flags = tcp ? 0 : CSUM_ZERO_IS_NONE;
	return !bpf_l4_csum_replace(p->context, at, 0, change, flags | CSUM_PSEUDO_HEADER) &&
	       (old_port == to->port || !bpf_l4_csum_replace(p->context, at, old_port, to->port, flags | sizeof old_port));
}

// IPv6 needs the outer checksum. It follows from the headers alone, since the inner one makes the rest add up to a known sum.
INLINE bool can_sum_outer(const struct packet *p) { return p->has_checksum && !p->padding && !segment_size(p); }

INLINE u16 outer_checksum(const struct packet *p, struct ipv6 *outer)
{
	void *inner = (void *)outer + tunnel_size(true);
	void *addresses = inner + (p->v6 ? __builtin_offsetof(struct ipv6, source) : __builtin_offsetof(struct ipv4, source));
	u64 inner_pseudo = sum_of(addresses, p->v6 ? 32 : 8) + net16(p->flow->protocol) + net16(p->size - ip_size(p->v6));
	u64 sum = sum_of(&outer->source, 32 + sizeof(struct vxlan)) + net16(UDP) + outer->length + sum_of(inner, ip_size(p->v6));
	return (u16)~fold(sum + (u16)~fold(inner_pseudo)) ?: 0xffff;
}

// Fills the room that grow has made, once the inner packet is final.
INLINE bool write_tunnel(const struct packet *p, const struct node_route *route, bool outer_v6, u32 hash)
{
	const struct settings *s = p->settings;
	void *outer = start(p) + sizeof(struct ethernet);
	struct vxlan *vxlan = outer + ip_size(outer_v6);
	if ((void *)(vxlan + 1) + ip_size(p->v6) > end(p))
		return false;
	u32 length = sizeof *vxlan + p->size + p->padding;
	// As the kernel's tunnel does (RFC 3168, full functionality).
	u8 ecn = (p->tos & ECN) == ECN_CONGESTED ? ECN_CAPABLE : p->tos & ECN;
	vxlan->udp = (struct udp){net16(hash >> 16 | FIRST_OUTER_PORT), s->tunnel_port, net16(length), 0};
	vxlan->flags = net32(VXLAN_HAS_VNI), vxlan->vni = s->vni;
	vxlan->inner = (struct ethernet){route->node, s->mac, ether_type(p->v6)};
	if (outer_v6) {
		*(struct ipv6 *)outer = (struct ipv6){net32(6 << 28 | ecn << 20), net16(length), UDP, OUTER_TTL, s->underlay, route->underlay};
		vxlan->udp.checksum = outer_checksum(p, outer);
		return true;
	}
	struct ipv4 *ip = outer;
	*ip = (struct ipv4){0x45, ecn, net16(length + sizeof *ip), net16(p->cpu->ip_id++ + hash), 0, OUTER_TTL, UDP, 0, s->underlay.word[0], route->underlay.word[0]};
	ip->checksum = ~fold(sum_of(ip, sizeof *ip));
	return true;
}
