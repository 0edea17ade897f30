// Finds a packet's frontend, screens its client and counts it.
#pragma once
#include "packet.h"

// The key is kept for the counters.
struct service {
	struct destination key;
	const struct frontend *frontend;
};

INLINE bool may_be_service(be32 last_word)
{
	u32 low = net32(last_word) & 0xffff, index = low >> 6;
	u64 *bits = bpf_map_lookup_elem(&address_bits, &index);
	return bits && *bits >> (low & 63) & 1;
}

// For a port that no frontend has, it finds the address's own entry.
INLINE bool find_service(struct service *s, const struct address *address, bool v6, u8 protocol, be16 port)
{
	s->key = (struct destination){*address, v6, protocol, port};
	if ((s->frontend = bpf_map_lookup_elem(&frontends, &s->key)))
		return true;
	struct port_prefix prefix = {8 * sizeof s->key, s->key};
	s->key.protocol = 0, s->key.port = 0;
	if (!(s->frontend = bpf_map_lookup_elem(&frontends, &s->key)))
		return false;
	const struct frontend *range = s->frontend->has_ranges ? bpf_map_lookup_elem(&port_ranges, &prefix) : NULL;
	if (range)
		s->frontend = range, s->key.protocol = protocol, s->key.port = range->first_port;
	return true;
}

INLINE bool is_denied(const struct frontend *frontend, const struct address *client)
{
	UNROLLED for (int i = 0; i < 2; i++) {
		u64 list = frontend->denied[i];
		if (!list)
			break;
		struct denied_prefix key = {8 * (sizeof key - sizeof key.bits), {list >> 32, list}, *client};
		if (bpf_map_lookup_elem(&denied, &key))
			return true;
	}
	return false;
}

INLINE struct counters *counters_of(const struct service *s)
{
	struct counters *found = bpf_map_lookup_elem(&counters, &s->key);
	if (found)
		return found;
	struct counters none = {};
	bpf_map_update_elem(&counters, &s->key, &none, BPF_NOEXIST);
	return bpf_map_lookup_elem(&counters, &s->key);
}

INLINE void take_sample(const struct packet *p)
{
	if (!p->settings->sampling || !bpf_map_lookup_elem(&sampled, &p->flow->destination))
		return;
	struct sample sample = {*p->flow, p->size};
	if (bpf_map_push_elem(&samples, &sample, BPF_ANY))
		p->cpu->samples_lost++;
}
