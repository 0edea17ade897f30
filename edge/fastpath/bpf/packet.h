// Reads and resizes a packet at the tc or the XDP hook.
#pragma once
#include "maps.h"

enum { LONGEST_PADDED = 128 };

// The compiler makes one copy of the code for each hook and family, since xdp and v6 are constants in it.
struct packet {
	void *context;
	bool xdp, v6;
	const struct settings *settings;
	struct cpu *cpu;
	u64 now;
	u32 ifindex;

	// parse fills in the rest. The flow lies apart, since helpers get its address.
	struct flow *flow;
	// The IP packet's size, its size on the wire if the kernel has merged segments, and the bytes that follow it.
	u32 size, wire_size, padding;
	u32 sequence;
	u8 tcp_flags, tos;
	bool has_checksum;
};

#define IN_FAMILY(p, is_v6, call) ((is_v6) ? ((p)->v6 = true, call) : ((p)->v6 = false, call))

// In C, the compiler may copy these as 32-bit numbers, after which the verifier no longer takes them for pointers.
#define POINTER(context, type, field) ({ \
	void *pointer; \
	asm volatile("%0 = *(u32 *)(%1 + %2)" : "=r"(pointer) : "r"(context), "i"(__builtin_offsetof(type, field))); \
	pointer; \
})

#define SKB(p) ((struct __sk_buff *)(p)->context)

INLINE void *start(const struct packet *p)
{
	return p->xdp ? POINTER(p->context, struct xdp_md, data) : POINTER(p->context, struct __sk_buff, data);
}

INLINE void *end(const struct packet *p)
{
	return p->xdp ? POINTER(p->context, struct xdp_md, data_end) : POINTER(p->context, struct __sk_buff, data_end);
}

INLINE u32 frame_size(const struct packet *p) { return p->xdp ? bpf_xdp_get_buff_len(p->context) : SKB(p)->len; }
INLINE u32 segment_size(const struct packet *p) { return p->xdp ? 0 : SKB(p)->gso_size; }

// Some drivers leave all but the first header in pages, where a program cannot read it.
INLINE void pull_headers(const struct packet *p, u32 size)
{
	if (p->xdp || start(p) + size <= end(p))
		return;
	u32 length = SKB(p)->len;
	if (end(p) - start(p) < length)
		bpf_skb_pull_data(p->context, length < size ? length : size);
}

// Reads the IP packet at an offset. It fails for all but a whole, well-formed TCP or UDP
// packet that may be forwarded, with no options or extension headers.
INLINE bool parse(struct packet *p, u32 offset)
{
	pull_headers(p, offset + ip_size(p->v6) + sizeof(struct tcp));
	u32 room = frame_size(p) - offset;
	void *header = start(p) + offset, *limit = end(p);
	struct udp *udp = header + ip_size(p->v6);
	if ((void *)(udp + 1) > limit)
		return false;
	*p->flow = (struct flow){.source_port = udp->source, .destination_port = udp->destination, .v6 = p->v6};
	if (p->v6) {
		struct ipv6 *ip = header;
		u32 first = net32(ip->version_class_label);
		if (first >> 28 != 6 || ip->hop_limit <= 1)
			return false;
		p->flow->source = ip->source, p->flow->destination = ip->destination, p->flow->protocol = ip->protocol;
		p->size = net16(ip->length) + sizeof *ip, p->tos = first >> 20;
	} else {
		struct ipv4 *ip = header;
		if (ip->version_and_size != 0x45 || ip->ttl <= 1 || ip->fragment & net16(MORE_FRAGMENTS | FRAGMENT_OFFSET) ||
		    fold(sum_of(ip, sizeof *ip)) != 0xffff)
			return false;
		p->flow->source.word[0] = ip->source, p->flow->destination.word[0] = ip->destination, p->flow->protocol = ip->protocol;
		p->size = net16(ip->length), p->tos = ip->tos;
	}
	// Ethernet pads short frames only, so padding never takes a packet past an MTU.
	if (p->size > room || (p->size < room && room > LONGEST_PADDED))
		return false;
	p->padding = room - p->size, p->wire_size = p->size;

	if (p->flow->protocol == UDP) {
		p->tcp_flags = 0, p->sequence = 0, p->has_checksum = udp->checksum;
		return !segment_size(p) && p->size >= ip_size(p->v6) + sizeof *udp && net16(udp->length) == p->size - ip_size(p->v6) &&
		       (!p->v6 || p->has_checksum);
	}
	struct tcp *tcp = (void *)udp;
	if (p->flow->protocol != TCP || (void *)(tcp + 1) > limit)
		return false;
	u32 headers = ip_size(p->v6) + (tcp->size >> 4) * 4;
	p->tcp_flags = tcp->flags & (FIN | SYN | RST | ACK), p->sequence = net32(tcp->sequence), p->has_checksum = true;
	if (segment_size(p))
		p->wire_size = headers + segment_size(p);
	return headers >= ip_size(p->v6) + sizeof *tcp && headers <= p->size;
}

// Makes room for the tunnel's headers. If it fails, the packet is as before.
INLINE bool grow(const struct packet *p, bool outer_v6)
{
	if (p->xdp)
		return !bpf_xdp_adjust_head(p->context, -tunnel_size(outer_v6));
	return !bpf_skb_adjust_room(p->context, tunnel_size(outer_v6), ROOM_BEHIND_MAC,
				    ROOM_FIXED_GSO | ROOM_UDP_AND_ETHERNET | (outer_v6 ? ROOM_OUTER_IPV6 : ROOM_OUTER_IPV4));
}

INLINE bool strip_tunnel(const struct packet *p, bool outer_v6)
{
	if (p->xdp)
		return !bpf_xdp_adjust_head(p->context, tunnel_size(outer_v6));
	// Before Linux 6.3, only this corrects the protocol that the kernel has noted. It resizes the outer header too.
	if (outer_v6 != p->v6 && bpf_skb_change_proto(p->context, ether_type(p->v6), 0))
		return false;
	return !bpf_skb_adjust_room(p->context, -tunnel_size(p->v6), ROOM_BEHIND_MAC, ROOM_FIXED_GSO);
}

INLINE u64 mix(u64 x)
{
	x = (x ^ x >> 32) * 0xd6e8feb86659fd93;
	x = (x ^ x >> 32) * 0xd6e8feb86659fd93;
	return x ^ x >> 32;
}

// Edges of all versions and byte orders must agree on this.
INLINE u64 flow_hash(const struct flow *f, bool v6, u32 seed)
{
	u64 hash = (u64)net16(f->source_port) << 48 | (u64)net16(f->destination_port) << 32 | seed;
	UNROLLED for (int i = 0; i < (v6 ? 4 : 1); i++)
		hash = mix(mix(hash) ^ ((u64)net32(f->source.word[i]) << 32 | net32(f->destination.word[i])));
	return hash;
}
