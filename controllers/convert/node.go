package convert

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/edge/model"
)

// TransportNative is the transport that an agent reports if it can be reached without the tunnel.
const TransportNative = "native"

// Node converts a Node. WithEdgeNode adds its role.
func Node(node *corev1.Node) model.Node {
	converted := model.Node{Labels: node.Labels, Zone: node.Labels[corev1.LabelTopologyZone], PodRanges: Prefixes(node.Spec.PodCIDRs)}
	if len(converted.PodRanges) == 0 && node.Spec.PodCIDR != "" {
		converted.PodRanges = Prefixes([]string{node.Spec.PodCIDR})
	}
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP} {
		for _, given := range node.Status.Addresses {
			address, ok := unicast(given.Address)
			if ok && given.Type == kind && !slices.ContainsFunc(converted.Addresses, func(a netip.Addr) bool { return a.Is4() == address.Is4() }) {
				converted.Addresses = append(converted.Addresses, address)
			}
		}
	}
	return converted
}

// WithEdgeNode adds to a node what its EdgeNode says.
func WithEdgeNode(node model.Node, edgeNode *v1alpha1.EdgeNode) model.Node {
	if edgeNode.Spec.Role == v1alpha1.RoleEdge {
		node.ID = model.EdgeID(edgeNode.Spec.ID)
	}
	node.TunnelOnly = edgeNode.Status.Transport != "" && edgeNode.Status.Transport != TransportNative
	node.Drained = edgeNode.Status.Drain == v1alpha1.DrainDrained
	return node
}

// WantsDrain reports whether a Node is cordoned, or annotated to be drained.
func WantsDrain(node *corev1.Node) bool {
	return node.Spec.Unschedulable || node.Annotations[v1alpha1.AnnotationDrain] == "true"
}
