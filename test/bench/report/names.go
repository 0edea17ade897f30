package report

import "slices"

// A Metric is a column's heading, with its unit.
type Metric string

// Programming.
const (
	Start         Metric = "Start, s"
	Change        Metric = "One change, ms"
	Memory        Metric = "Memory, MiB"
	PrivateMemory Metric = "Of it anonymous, MiB"
	PeakMemory    Metric = "Peak with children, MiB"
	ConnectTime   Metric = "Connect, µs"

	WideStart  Metric = "Start with it, s"
	WideChange Metric = "One slice replaced, ms"

	ChurnRate   Metric = "Changes/s"
	ChurnMedian Metric = "Median delay, ms"
	ChurnTail   Metric = "99th percentile, ms"
	ChurnLate   Metric = "Given up on, %"
	ChurnCPU    Metric = "CPU, % of a core"

	IdleCPU    Metric = "Idle, % of a core"
	AuditCPU   Metric = "Full comparison, at most, % of a core"
	IdleWrites Metric = "API writes but leases"

	Created   Metric = "All created, s"
	Announced Metric = "All in the router's table, s"
)

// The largest objects, and a small Service beside them.
const (
	UsualChange    Metric = "Usual change, ms"
	UsualSlowest   Metric = "Slowest of those, ms"
	WhileApplied   Metric = "Median meanwhile, ms"
	WhileMade      Metric = "Slowest while it is made, ms"
	WhileChanged   Metric = "While changed, ms"
	WhileDeleted   Metric = "While deleted, ms"
	SlowestRequest Metric = "Slowest API request alone, ms"
	Growth         Metric = "Kernel and agent grow by, MiB"
	Applied        Metric = "Made in, s"
	Refused        Metric = "Refused in, s"
)

// Denied sources, from the start of the API request to the drop.
const (
	DeniedByService Metric = "One on a service, ms"
	DeniedByPool    Metric = "All at once on a pool, ms"
	DenialRequest   Metric = "Of it the API request, ms"
	DeniedByOneMore Metric = "The last one added to the pool, ms"
	DeniedByNewList Metric = "All of the pool's replaced, ms"
)

// Forwarding.
const (
	Packets     Metric = "k packets/s"
	Connections Metric = "k connections/s"
	Throughput  Metric = "Gbit/s"
	Latency     Metric = "Median, µs"
	LatencyTail Metric = "99th percentile, µs"

	Replicated   Metric = "Replication on, k connections/s"
	Unreplicated Metric = "Replication off, k connections/s"
)

// One node's CPU time for a packet. Each transport has a lab of its own, in which the peers are timed too.
const (
	TunnelUDP Metric = "Tunnel: UDP, ns"
	TunnelTCP Metric = "Tunnel: TCP, ns"
	NativeUDP Metric = "Native: UDP, ns"
	NativeTCP Metric = "Native: TCP, ns"

	DroppedUDP Metric = "UDP, ns"
	DroppedTCP Metric = "TCP SYN, ns"

	Uncrowded Metric = "Few flows and one service, ns"
	Crowded   Metric = "Many flows and services, ns"
	// CrowdFlows is how many flows Crowded was measured with.
	CrowdFlows Metric = "Flows"
)

// moreIsBetter is asked only of metrics that are compared with a peer's.
func (m Metric) moreIsBetter() bool { return m == Packets || m == Connections || m == Throughput }

// A Subject is a row's heading: what was measured.
type Subject string

// Service proxies. kube-proxy's are paths too.
const (
	EdgelbNFTables    Subject = "edgelb nftables"
	EdgelbIPTables    Subject = "edgelb iptables"
	KubeProxyNFTables Subject = "kube-proxy nftables"
	KubeProxyIPTables Subject = "kube-proxy iptables"
)

// Paths from the client to a pod.
const (
	PlainRouting   Subject = "Plain routing"
	HAProxy        Subject = "HAProxy"
	DNATNative     Subject = "DNAT, native"
	DirectNative   Subject = "Direct, native"
	DNATTunnel     Subject = "DNAT, tunnel"
	DirectTunnel   Subject = "Direct, tunnel"
	Masquerade     Subject = "Masquerade"
	DNATIPTables   Subject = "DNAT, native, iptables"
	KubeProxyVXLAN Subject = "kube-proxy nftables, VXLAN"
	KubeProxyLocal Subject = "kube-proxy nftables, pods on the node"
	DNATLocal      Subject = "DNAT, pods on the edge"
)

// What one node does with a packet.
const (
	DNATRequests      Subject = "DNAT, to the pod"
	DNATReplies       Subject = "DNAT, replies"
	DirectRequests    Subject = "Direct"
	DirectSustained   Subject = "Direct, sustained mean"
	KubeProxyRequests Subject = "kube-proxy nftables, to the pod"
	KubeProxyReplies  Subject = "kube-proxy nftables, replies"
	LoxiLBRequests    Subject = "LoxiLB, to the pod"
	LoxiLBReplies     Subject = "LoxiLB, replies"
	// PassedOn is what the fast path adds to a packet that is not edgelb's.
	PassedOn Subject = "Added to other traffic"

	Denied  Subject = "deniedSourceRanges"
	RawDrop Subject = "nftables drop at raw priority"
)

// OnRules names the same on an edge with --fast-path off.
func OnRules(subject Subject) Subject { return subject + ", fast path off" }

// Parts of an idle cluster.
const (
	EdgeNFTables   Subject = "Edge, nftables"
	EdgeIPTables   Subject = "Edge, iptables"
	WorkerNFTables Subject = "Worker, nftables"
	WorkerIPTables Subject = "Worker, iptables"
	Cluster        Subject = "Whole cluster"
)

// A Shape is one way for an object to use up a budget.
type Shape string

// The shapes.
const (
	ManyEntries      Shape = "Most entries"
	EveryFeature     Shape = "Most entries, with affinity, limits and source ranges"
	PortRanges       Shape = "Most entries, in port ranges"
	MixedTargets     Shape = "Most entries, with target ports that differ by EndpointSlice"
	OnOneNode        Shape = "Most entries, all pods on the node"
	ManyEndpoints    Shape = "Most endpoints, with health checks"
	FewPorts         Shape = "Most endpoints, on four ports"
	ManyPorts        Shape = "Most ports, on external IPs"
	ManySourceRanges Shape = "Most source ranges"
)

// OverBudget is an EdgeService that is refused.
const OverBudget Subject = "One endpoint too many"

// Largest names a shape on one of edgelb's back ends.
func Largest(shape Shape, backend Subject) Subject { return Subject(shape) + "; " + backend }

func largestOn(backends ...Subject) (all []Subject) {
	for _, backend := range backends {
		for _, shape := range []Shape{ManyEntries, EveryFeature, PortRanges, MixedTargets, OnOneNode, ManyEndpoints, FewPorts, ManyPorts, ManySourceRanges} {
			all = append(all, Largest(shape, backend))
		}
	}
	return all
}

var (
	kubeProxies = []Subject{KubeProxyNFTables, KubeProxyIPTables}
	proxies     = []Subject{EdgelbNFTables, EdgelbIPTables, KubeProxyNFTables, KubeProxyIPTables}
	agents      = []Subject{EdgeNFTables, EdgeIPTables, WorkerNFTables, WorkerIPTables}

	// keepingClient are edgelb's paths over two nodes on which the pod sees the client's address.
	keepingClient = []Subject{DirectNative, DNATNative, DNATIPTables, DirectTunnel, DNATTunnel}
	modes         = slices.Concat(keepingClient, []Subject{Masquerade})

	edgeWork = []Subject{DNATRequests, DNATReplies, DirectRequests}
	// nodeWork is in the order of its table.
	nodeWork = slices.Concat(edgeWork, []Subject{PlainRouting, LoxiLBRequests, LoxiLBReplies, KubeProxyRequests, KubeProxyReplies,
		OnRules(DNATRequests), OnRules(DNATReplies), OnRules(DirectRequests)})
)
