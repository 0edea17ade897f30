// The headers on the wire, and their checksums.
#pragma once
#include "kernel.h"

enum { ETHER_IPV4 = 0x0800, ETHER_IPV6 = 0x86dd };
enum { TCP = 6, UDP = 17, IPV6_FRAGMENT = 44, SCTP = 132 };
enum { FIN = 0x01, SYN = 0x02, RST = 0x04, ACK = 0x10 };
enum { MORE_FRAGMENTS = 0x2000, FRAGMENT_OFFSET = 0x1fff };
enum { ECN = 3, ECN_CAPABLE = 2, ECN_CONGESTED = 3 };

#define VXLAN_HAS_VNI 0x08000000

struct mac {
	be16 word[3];
};

// An IPv4 address is the first word, as in conntrack.
struct address {
	be32 word[4];
};

struct ethernet {
	struct mac destination, source;
	be16 type;
};

struct ipv4 {
	u8 version_and_size, tos;
	be16 length, id, fragment;
	u8 ttl, protocol;
	u16 checksum;
	be32 source, destination;
};

struct ipv6 {
	be32 version_class_label;
	be16 length;
	u8 protocol, hop_limit;
	struct address source, destination;
};

struct udp {
	be16 source, destination, length;
	u16 checksum;
};

struct tcp {
	be16 source, destination;
	be32 sequence, acknowledgement;
	u8 size, flags;
	be16 window;
	u16 checksum;
	be16 urgent;
};

// What the tunnel puts between the outer and the inner IP header.
struct vxlan {
	struct udp udp;
	be32 flags, vni;
	struct ethernet inner;
} __attribute__((packed, aligned(2)));

INLINE u32 ip_size(bool v6) { return v6 ? sizeof(struct ipv6) : sizeof(struct ipv4); }
INLINE u32 tunnel_size(bool v6) { return ip_size(v6) + sizeof(struct vxlan); }
INLINE be16 ether_type(bool v6) { return v6 ? net16(ETHER_IPV6) : net16(ETHER_IPV4); }

INLINE bool same_mac(const struct mac *a, const struct mac *b)
{
	return a->word[2] == b->word[2] && a->word[1] == b->word[1] && a->word[0] == b->word[0];
}

INLINE u64 mac_number(const struct mac *m) { return (u64)net16(m->word[0]) << 32 | (u64)net16(m->word[1]) << 16 | net16(m->word[2]); }

INLINE bool same_address(const be32 *a, const be32 *b, bool v6)
{
	return a[0] == b[0] && (!v6 || (a[1] == b[1] && a[2] == b[2] && a[3] == b[3]));
}

INLINE void copy_address(be32 *to, const be32 *from, bool v6)
{
	UNROLLED for (int i = 0; i < (v6 ? 4 : 1); i++) to[i] = from[i];
}

// A sum is in ones' complement, with the carries left in the upper bits until it is folded.
INLINE u16 fold(u64 sum)
{
	sum = (sum & 0xffffffff) + (sum >> 32);
	sum = (sum & 0xffff) + (sum >> 16);
	sum = (sum & 0xffff) + (sum >> 16);
	return sum + (sum >> 16);
}

INLINE u64 sum_of(const void *words, int size)
{
	u64 sum = 0;
	UNROLLED for (int i = 0; i < size / 4; i++) sum += ((const u32 *)words)[i];
	return size % 4 ? sum + ((const u16 *)words)[size / 2 - 1] : sum;
}

// What a sum gains when one address takes another's place (RFC 1624).
INLINE u16 address_change(const struct address *from, const struct address *to, bool v6)
{
	u64 sum = 0;
	UNROLLED for (int i = 0; i < (v6 ? 4 : 1); i++) sum += (u64)~from->word[i] + to->word[i];
	return fold(sum);
}
