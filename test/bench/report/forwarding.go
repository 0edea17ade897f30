package report

import (
	"cmp"
	"fmt"
	"slices"
)

// protocols name the columns of one node's cost in a verdict.
var protocols = map[Metric]string{TunnelUDP: "UDP", TunnelTCP: "TCP", NativeUDP: "UDP", NativeTCP: "TCP", DroppedUDP: "UDP", DroppedTCP: "TCP"}

// A lead is how many times better edgelb is in one case. It is 0 if a cost is lost in the noise.
type lead struct {
	times float64
	where string
}

func (l lead) String() string {
	if l.times == 0 {
		return fmt.Sprintf("too small to measure (%s)", l.where)
	}
	return fmt.Sprintf("%s (%s)", figure(l.times), l.where)
}

// leadOver returns one lead, or none if a series is missing.
func (j *judge) leadOver(our, their Key, where string) []lead {
	ours, foundOurs := j.find(our.Metric, our.Subject, our.Size)
	theirs, foundTheirs := j.find(their.Metric, their.Subject, their.Size)
	switch {
	case !foundOurs || !foundTheirs:
		return nil
	case ours.Median() <= 0 || theirs.Median() <= 0:
		return []lead{{0, where}}
	}
	return []lead{{advantage(ours, theirs), where}}
}

// atLeast judges by the worst lead.
func (j *judge) atLeast(what string, target float64, leads []lead) {
	if len(leads) == 0 {
		return
	}
	slices.SortStableFunc(leads, func(a, b lead) int { return cmp.Compare(a.times, b.times) })
	measured := leads[0].String()
	if len(leads) > 1 {
		measured = fmt.Sprintf("from %s to %s", leads[0], leads[len(leads)-1])
	}
	j.add(what, fmt.Sprintf("%g or more", target), leads[0].times >= target, "%s", measured)
}

func (j *judge) edgeAlone() {
	for _, size := range j.sizes(TunnelUDP, NativeUDP) {
		against := func(requests, replies Subject, metrics ...Metric) (leads []lead) {
			peers := map[Subject]Subject{DNATRequests: requests, DNATReplies: replies, DirectRequests: requests}
			for _, subject := range edgeWork {
				for _, metric := range metrics {
					where := fmt.Sprintf("%s; %s", subject, protocols[metric])
					leads = append(leads, j.leadOver(Key{metric, subject, size}, Key{metric, peers[subject], size}, where)...)
				}
			}
			return leads
		}
		j.atLeast("One edge, packets for a CPU second, tunnel, against kube-proxy on a routed pod network", 2,
			against(KubeProxyRequests, KubeProxyReplies, TunnelUDP, TunnelTCP))
		j.atLeast("One edge, packets for a CPU second, native, against plain routing", 1, against(PlainRouting, PlainRouting, NativeUDP, NativeTCP))
		j.otherTraffic(size)
	}
}

func (j *judge) otherTraffic(size int) {
	var percentages []float64
	for _, metric := range []Metric{TunnelUDP, TunnelTCP, NativeUDP, NativeTCP} {
		j.versus(metric, size, PassedOn, []Subject{PlainRouting}, func(added, plain Series) {
			percentages = append(percentages, 100*added.Median()/plain.Median())
		})
	}
	if percentages != nil {
		most := slices.Max(percentages)
		j.add("Added cost for a packet that is not edgelb's", "under 5% of plain routing", most < 5, "up to %.1f%%", most)
	}
}

func (j *judge) crowd() {
	for _, size := range j.sizes(Crowded) {
		var leads []lead
		for _, subject := range edgeWork {
			leads = append(leads, j.leadOver(Key{Crowded, subject, size}, Key{Uncrowded, subject, size}, string(subject))...)
		}
		leads = append(leads, j.leadOver(Key{Crowded, DirectSustained, size}, Key{Uncrowded, DirectRequests, size}, string(DirectSustained))...)
		j.atLeast(fmt.Sprintf("One edge, packets for a CPU second, with many flows and %s services, against few and one", count(size)), 0.7, leads)
	}
}

func (j *judge) dropping() {
	for _, size := range j.sizes(DroppedUDP) {
		var leads []lead
		for _, metric := range []Metric{DroppedUDP, DroppedTCP} {
			leads = append(leads, j.leadOver(Key{metric, Denied, size}, Key{metric, RawDrop, size}, protocols[metric])...)
		}
		j.atLeast("One edge, denied packets for a CPU second, against an nftables drop at raw priority", 2, leads)
	}
}

func (j *judge) wholePath() {
	for _, size := range j.sizes(Connections, Packets, Throughput) {
		// against sets each subject against the best of the peers.
		against := func(metric Metric, peers []Subject, subjects ...Subject) (leads []lead) {
			for _, subject := range subjects {
				j.versus(metric, size, subject, peers, func(ours, theirs Series) { leads = append(leads, lead{advantage(ours, theirs), string(subject)}) })
			}
			return leads
		}
		among := fmt.Sprintf(", %s other Services", count(size))
		j.atLeast("Whole path, packets a second, tunnel, against kube-proxy on a routed pod network"+among, 1,
			against(Packets, kubeProxies, DNATTunnel, DirectTunnel))
		j.atLeast("Whole path, connections a second, against kube-proxy with the like transport"+among, 1, slices.Concat(
			against(Connections, []Subject{KubeProxyVXLAN}, DNATTunnel, DirectTunnel), against(Connections, kubeProxies, DNATNative, DirectNative)))
		j.atLeast("Whole path, throughput, every mode against HAProxy"+among, 1.5, against(Throughput, []Subject{HAProxy}, modes...))
	}
}
