package e2e

import "github.com/edgelb/edgelb/test/lab"

// proxyRows is the Service API, packet by packet. proxyScene.addServices
// describes the Services. Each row runs in both families on every proxy, and
// each mark of a difference from kube-proxy has a line in docs/kube-proxy.md.
var proxyRows = []proxyRow{
	{name: "ClusterIP from a pod", from: fromPod, to: clusterIP("web"), want: bothPods.kept()},
	{name: "ClusterIP over UDP", from: fromPod, to: clusterIP("web"), protocol: lab.UDP, want: bothPods.kept()},
	{name: "ClusterIP over SCTP", from: fromPod, to: clusterIP("web"), protocol: lab.SCTP, want: bothPods.kept()},
	{name: "ClusterIP from the node", from: fromNode, to: clusterIP("web"), want: bothPods.masqueraded()},
	{name: "ClusterIP from outside", from: fromClient, to: clusterIP("web"), want: bothPods.masqueraded()},
	{name: "NodePort from outside", from: fromClient, to: nodePort("web"), want: bothPods.masqueraded()},
	{name: "NodePort over UDP", from: fromClient, to: nodePort("web"), protocol: lab.UDP, want: bothPods.masqueraded()},
	{name: "NodePort over SCTP", from: fromClient, to: nodePort("web"), protocol: lab.SCTP, want: bothPods.masqueraded()},
	{name: "NodePort from a pod", from: fromPod, to: nodePort("web"), want: bothPods.masqueraded()},
	{name: "NodePort from the node", from: fromNode, to: nodePort("web"), want: bothPods.masqueraded()},
	{name: "external IP from outside", from: fromClient, to: externalIP("web"), want: bothPods.masqueraded()},
	{name: "external IP from a pod", from: fromPod, to: externalIP("web"), want: bothPods.masqueraded()},
	{name: "load balancer from outside", from: fromClient, to: balancerIP("web"), want: bothPods.masqueraded()},
	{name: "load balancer from the node", from: fromNode, to: balancerIP("web"), want: bothPods.masqueraded()},
	{name: "named port with a number for each pod", from: fromPod, to: clusterIP("named"), want: bothPods.kept()},

	{name: "source in range", from: fromClient, to: balancerIP("ranges"), want: bothPods.masqueraded()},
	{name: "source out of range", from: fromSecondClient, to: balancerIP("ranges"), want: dropped},
	{name: "pod out of range", from: fromPod, to: balancerIP("ranges"), want: dropped},
	{name: "ranges spare the NodePort", from: fromSecondClient, to: nodePort("ranges"), want: bothPods.masqueraded()},

	{name: "external Local at the NodePort", from: fromClient, to: nodePort("local"), want: nearPod.kept()},
	{name: "external Local at the load balancer", from: fromClient, to: balancerIP("local"), want: nearPod.kept()},
	{name: "external Local at the external IP", from: fromClient, to: externalIP("local"), protocol: lab.UDP, want: nearPod.kept()},
	{name: "external Local from a pod", from: fromPod, to: balancerIP("local"), want: bothPods.kept()},
	{name: "external Local from the node", from: fromNode, to: balancerIP("local"), want: bothPods.masqueraded()},
	{name: "external Local spares the ClusterIP", from: fromClient, to: clusterIP("local"), want: bothPods.masqueraded()},
	{name: "external Local without a pod here", from: fromClient, to: balancerIP("local-far"), want: dropped},
	{name: "external Local NodePort without a pod here", from: fromClient, to: nodePort("local-far"), want: dropped},
	{name: "external Local without a pod here from a pod", from: fromPod, to: balancerIP("local-far"), want: farPod.kept()},
	{name: "external Local under a masquerading CNI", from: fromClient, to: nodePort("overlay"), want: nearPod.kept(),
		kubeProxy: differs{lab.IPTables: nearPod.masqueraded(), lab.NFTables: nearPod.masqueraded()}},

	{name: "internal Local", from: fromPod, to: clusterIP("internal"), want: nearPod.kept()},
	{name: "internal Local spares the NodePort", from: fromClient, to: nodePort("internal"), want: bothPods.masqueraded()},
	{name: "internal Local without a pod here", from: fromPod, to: clusterIP("internal-far"), want: dropped},
	{name: "hints for this zone", from: fromPod, to: clusterIP("zone"), want: farPod.kept()},
	{name: "hints for other zones only", from: fromPod, to: clusterIP("other-zone"), want: bothPods.kept()},
	{name: "hints on some endpoints only", from: fromPod, to: clusterIP("half-hinted"), want: bothPods.kept()},
	{name: "hints for this node before its zone", from: fromPod, to: clusterIP("same-node"), want: nearPod.kept()},

	{name: "ready before terminating", from: fromPod, to: clusterIP("rolling"), want: farPod.kept()},
	{name: "terminating here for external Local", from: fromClient, to: nodePort("rolling"), want: nearPod.kept()},
	{name: "terminating when none is ready", from: fromPod, to: clusterIP("ending"), want: nearPod.kept()},
	{name: "no endpoint from a pod", from: fromPod, to: clusterIP("empty"), want: refused},
	{name: "no endpoint over UDP", from: fromPod, to: clusterIP("empty"), protocol: lab.UDP, want: refused},
	{name: "no endpoint from the node", from: fromNode, to: clusterIP("empty"), want: refused},
	{name: "no endpoint at the NodePort", from: fromClient, to: nodePort("empty"), want: refused},
	{name: "no endpoint at the external IP", from: fromClient, to: externalIP("empty"), want: refused},
	{name: "no endpoint at the load balancer", from: fromClient, to: balancerIP("empty"), want: refused},

	{name: "the only pod calls its ClusterIP", from: fromOwnPod, to: clusterIP("single"), want: nearPod.masqueraded()},
	{name: "the only pod calls its external IP", from: fromOwnPod, to: externalIP("single"), want: nearPod.masqueraded()},
	{name: "the only pod calls its load balancer", from: fromOwnPod, to: balancerIP("single"), want: nearPod.masqueraded()},
	{name: "the only pod calls its NodePort", from: fromOwnPod, to: nodePort("single"), want: nearPod.masqueraded()},
	{name: "the node calls its own ClusterIP", from: fromNode, to: clusterIP("host"), want: nearPod},
	{name: "the node calls its own load balancer", from: fromNode, to: balancerIP("host"), want: nearPod},
	{name: "host-network pod from a pod", from: fromPod, to: clusterIP("host"), want: nearPod.kept()},
	{name: "external IP that is the endpoint itself", from: fromClient, to: externalIP("host"), want: nearPod.kept()},

	{name: "ipMode Proxy is left alone", from: fromNode, to: balancerIP("proxied"), want: untouched},
	{name: "headless is left alone", from: fromNode, to: externalIP("headless"), want: untouched},
	{name: "ExternalName is left alone", from: fromNode, to: externalIP("alias"), want: untouched},
	{name: "another proxy's is left alone", from: fromPod, to: clusterIP("foreign"), want: farPod.kept()},

	{name: "closed port of a ClusterIP", from: fromPod, to: clusterIP("web").port(81), want: refused,
		kubeProxy: differs{lab.IPTables: sentToRouter}},
	{name: "unused address of the Service CIDR", from: fromPod, to: unusedClusterIP, want: dropped,
		kubeProxy: differs{lab.IPTables: sentToRouter}},
	{name: "NodePort on another address of the node", from: fromPod, to: nodePort("web").on(podGateway), want: refused,
		kubeProxy: differs{lab.IPTables: bothPods.masqueraded()}},
	{name: "NodePort on localhost", from: fromNode, to: nodePort("web").on(localhost), want: refused,
		kubeProxy: differs{lab.IPTables: bothPods.masqueraded()}},

	{name: "ClusterIP from another node's pod", from: fromFarPod, to: clusterIP("single"), want: nearPod.kept()},
	{flags: byPodCIDR, name: "ClusterIP from another node's pod", from: fromFarPod, to: clusterIP("single"), want: nearPod.masqueraded()},
	{flags: byPodCIDR, name: "ClusterIP from a pod", from: fromPod, to: clusterIP("web"), want: bothPods.kept()},
	{flags: byPodCIDR, name: "ClusterIP from outside", from: fromClient, to: clusterIP("web"), want: bothPods.masqueraded()},

	{flags: masqueradeAll, name: "ClusterIP from a pod", from: fromPod, to: clusterIP("web"), want: bothPods.masqueraded()},
	{flags: masqueradeAll, name: "NodePort on a listed address", from: fromPod, to: nodePort("web").on(podGateway), want: bothPods.masqueraded()},
	{flags: masqueradeAll, name: "NodePort on an unlisted address", from: fromClient, to: nodePort("web"), want: refused},
	{flags: masqueradeAll, name: "external Local", from: fromClient, to: balancerIP("local"), want: nearPod.kept()},
}
