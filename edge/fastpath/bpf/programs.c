//go:build ignore

// The entry points. The rules stay the one truth: these only shorten the way of packets whose fate
// the rules have settled, so they can be attached, replaced and removed under load.
#include "choice.h"
#include "forward.h"

// Conntrack's functions are only for programs under a licence that is compatible with the GPL.
char licence[] SECTION("license") = "Dual BSD/GPL";

// A copy of a pin lasts this long. The flow's next packet then crosses the rules, which renews the pin itself.
#define PIN_COPY_NS (120 * 1000000000ULL)

// TC_ACT_UNSPEC lets the next filter have the packet.
INLINE int tc_verdict(outcome result)
{
	return result == TO_RULES ? TC_ACT_UNSPEC : result == DROP ? TC_ACT_SHOT : bpf_redirect(result, 0);
}

SECTION("tc") int edgelb_tc(struct __sk_buff *skb)
{
	struct flow flow;
	struct packet p = {.context = skb, .ifindex = skb->ifindex, .flow = &flow};
	return tc_verdict(from_uplink(&p));
}

SECTION("xdp.frags") int edgelb_xdp(struct xdp_md *xdp)
{
	struct flow flow;
	struct packet p = {.context = xdp, .xdp = true, .ifindex = xdp->ingress_ifindex, .flow = &flow};
	outcome result = from_uplink(&p);
	if (result == TO_RULES || result == DROP)
		return result == DROP ? XDP_DROP : XDP_PASS;
	return result == p.ifindex ? XDP_TX : bpf_redirect(result, 0);
}

// At the tunnel device's ingress, for the merged replies that from_tunnel has left to the kernel to unwrap.
SECTION("tc") int edgelb_merged(struct __sk_buff *skb)
{
	struct flow flow;
	struct packet p = {.context = skb, .settings = only_entry(&settings), .flow = &flow};
	struct ethernet *ethernet = start(&p);
	if (!skb->gso_size || !p.settings || (void *)(ethernet + 1) > end(&p) || !same_mac(&ethernet->destination, &p.settings->mac))
		return TC_ACT_UNSPEC;
	be16 type = ethernet->type;
	return begin(&p) ? tc_verdict(from_pod_of_type(&p, type, BARE)) : TC_ACT_UNSPEC;
}

// On a Direct route. It gives a packet its next hop's MAC; the rules at the device's egress hook then apply their pins.
SECTION("lwt_xmit") int edgelb_choose(struct __sk_buff *skb)
{
	const struct settings *s = only_entry(&settings);
	if (!s)
		return BPF_OK;
	struct ethernet ethernet = {.source = s->mac, .type = skb->protocol};
	bool chosen = ethernet.type == ether_type(true) ? choose_for_packet(skb, true, s->seed, &ethernet.destination)
							: choose_for_packet(skb, false, s->seed, &ethernet.destination);
	if (!chosen || bpf_skb_change_head(skb, sizeof ethernet, 0))
		return BPF_OK;
	return bpf_skb_store_bytes(skb, 0, &ethernet, sizeof ethernet, 0) ? BPF_DROP : bpf_redirect(skb->ifindex, 0);
}

INLINE void copy_pin(struct packet *p, void *known)
{
	struct service service;
	struct ethernet *ethernet = start(p);
	if ((void *)(ethernet + 1) + ip_size(p->v6) > end(p))
		return;
	struct pin pin = {.ifindex = SKB(p)->ingress_ifindex, .node = ethernet->destination};
	if (!may_be_service(((be32 *)(ethernet + 1))[ip_size(p->v6) / 4 - 1]) || !parse(p, sizeof *ethernet) || !(p->cpu = only_entry(&cpus)) ||
	    !find_service(&service, &p->flow->destination, p->v6, p->flow->protocol, p->flow->destination_port) || service.frontend->treatment != BY_PIN)
		return;
	pin.epoch = service.frontend->epoch, pin.expires = bpf_ktime_get_coarse_ns() + PIN_COPY_NS;
	bpf_map_update_elem(known, p->flow, &pin, BPF_ANY);
	p->cpu->pins_made++;
}

// At the egress of edgelb's devices, which follows the rules there. It notes the node that a Direct packet leaves for.
SECTION("tc") int edgelb_learn(struct __sk_buff *skb)
{
	struct flow flow;
	struct packet p = {.context = skb, .flow = &flow};
	void *known = only_entry(&pins);
	// The stack has checked the source of a packet that came by a device.
	bool v6 = skb->protocol == ether_type(true);
	if (known && skb->ingress_ifindex && (v6 || skb->protocol == ether_type(false)))
		IN_FAMILY(&p, v6, copy_pin(&p, known));
	return TC_ACT_UNSPEC;
}
