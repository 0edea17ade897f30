// What the programs use of the kernel's interface. With no system header, the objects come out alike on every machine.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16, be16;
typedef unsigned int u32, be32;
typedef unsigned long long u64;
typedef int s32;
typedef _Bool bool;

#define true 1
#define false 0
#define NULL ((void *)0)
#define INLINE static inline __attribute__((always_inline))
#define SECTION(name) __attribute__((section(name), used))
#define UNROLLED _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define net16(x) __builtin_bswap16(x)
#define net32(x) __builtin_bswap32(x)
// Where a long has its lower 32 bits.
#define LOW_WORD 0
#else
#define net16(x) ((u16)(x))
#define net32(x) ((u32)(x))
#define LOW_WORD 4
#endif

struct __sk_buff {
	u32 len, unused1[3], protocol, vlan_present, unused2[3], ingress_ifindex, ifindex, unused3[8], data, data_end, unused4[23], gso_size;
};

struct xdp_md {
	u32 data, data_end, data_meta, ingress_ifindex;
};

struct bpf_fib_lookup {
	u8 family, protocol;
	be16 source_port, destination_port;
	u16 length;
	u32 ifindex, tos, source[4], destination[4], vlan;
	u16 source_mac[3], destination_mac[3];
};

enum { AF_INET = 2, AF_INET6 = 10, LOOPBACK_IFINDEX = 1 };
enum { TC_ACT_UNSPEC = -1, TC_ACT_SHOT = 2 };
enum { XDP_DROP = 1, XDP_PASS, XDP_TX };
enum { BPF_OK = 0, BPF_DROP = 2 };
enum { BPF_ANY, BPF_NOEXIST, BPF_EXIST };
enum { FIB_FOUND = 0, FIB_NO_NEIGHBOUR = 7 };
enum { CSUM_PSEUDO_HEADER = 1 << 4, CSUM_ZERO_IS_NONE = 1 << 5 };
enum { ROOM_BEHIND_MAC = 1 };
#define ROOM_FIXED_GSO (1ULL << 0)
#define ROOM_OUTER_IPV4 (1ULL << 1)
#define ROOM_OUTER_IPV6 (1ULL << 2)
#define ROOM_UDP_AND_ETHERNET (1ULL << 4 | 1ULL << 6 | 14ULL << 56)

enum { HASH = 1, ARRAY = 2, PERCPU_HASH = 5, PERCPU_ARRAY = 6, LRU_HASH = 9, LPM_TRIE = 11, ARRAY_OF_MAPS = 12, QUEUE = 22 };
enum { PREALLOCATED, ON_DEMAND };

// A map's numbers are the lengths of arrays in its BTF.
#define MAP(kind, key_type, value_type, entries, flags) \
	struct { int (*type)[kind], (*max_entries)[entries], (*map_flags)[flags]; key_type *key; value_type *value; }
#define QUEUE_OF(value_type, entries) struct { int (*type)[QUEUE], (*max_entries)[entries]; value_type *value; }

#define HELPER(number, result, name, ...) static result (*const name)(__VA_ARGS__) = (void *)number
HELPER(1, void *, bpf_map_lookup_elem, void *map, const void *key);
HELPER(2, long, bpf_map_update_elem, void *map, const void *key, const void *value, u64 flags);
HELPER(3, long, bpf_map_delete_elem, void *map, const void *key);
HELPER(9, long, bpf_skb_store_bytes, void *skb, u32 offset, const void *from, u32 size, u64 flags);
HELPER(11, long, bpf_l4_csum_replace, void *skb, u32 offset, u64 from, u64 to, u64 flags);
HELPER(23, long, bpf_redirect, u32 ifindex, u64 flags);
HELPER(26, long, bpf_skb_load_bytes, void *skb, u32 offset, void *to, u32 size);
HELPER(31, long, bpf_skb_change_proto, void *skb, be16 protocol, u64 flags);
HELPER(39, long, bpf_skb_pull_data, void *skb, u32 size);
HELPER(43, long, bpf_skb_change_head, void *skb, u32 size, u64 flags);
HELPER(44, long, bpf_xdp_adjust_head, void *xdp, int by);
HELPER(50, long, bpf_skb_adjust_room, void *skb, s32 by, u32 where, u64 flags);
HELPER(69, long, bpf_fib_lookup, void *context, struct bpf_fib_lookup *lookup, int size, u32 flags);
HELPER(87, long, bpf_map_push_elem, void *map, const void *value, u64 flags);
HELPER(118, u64, bpf_jiffies64, void);
HELPER(160, u64, bpf_ktime_get_coarse_ns, void);
HELPER(188, u64, bpf_xdp_get_buff_len, void *xdp);
