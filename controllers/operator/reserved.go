package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/controllers/allocator"
	"github.com/edgelb/edgelb/controllers/convert"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// reservations are the addresses that the cluster depends on. A service loses
// one only if a machine would be cut off. One that merely lies in a range goes
// on working, so its holder is warned.
type reservations = []*allocator.Reservation

// Ranges are those of the cluster that its objects may not show.
type Ranges struct {
	Pods, Services []netip.Prefix
}

// cniAddressKeys are the Node annotations in which Calico and flannel name their end of the underlay.
var cniAddressKeys = []string{
	"projectcalico.org/IPv4Address", "projectcalico.org/IPv6Address",
	"flannel.alpha.coreos.com/public-ip", "flannel.alpha.coreos.com/public-ipv6",
}

func hosts(holder allocator.HolderFate, use string, addresses ...netip.Addr) *allocator.Reservation {
	r := &allocator.Reservation{Use: use, Holder: holder}
	for _, address := range addresses {
		r.Prefixes = append(r.Prefixes, plan.HostPrefix(address))
	}
	return r
}

func within(name string, prefixes []netip.Prefix) (all reservations) {
	for _, prefix := range prefixes {
		all = append(all, &allocator.Reservation{Prefixes: []netip.Prefix{prefix}, Use: fmt.Sprintf("in %s (%s)", name, prefix), Holder: allocator.Warned})
	}
	return all
}

func (r Ranges) reservations() reservations {
	// No router forwards to these, and nodes have their own uses for them, as edgelb's devices do.
	unroutable := convert.Prefixes([]string{"0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "255.255.255.255/32", "::/127", "fe80::/10", "ff00::/8"})
	return slices.Concat(within("the cluster's pod range", r.Pods), within("the cluster's Service range", r.Services), within("a special-purpose range", unroutable))
}

func reservedByNode(node *corev1.Node) reservations {
	converted := convert.Node(node)
	own := converted.Addresses
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			own = append(own, parseAddresses([]string{address.Address})...)
		}
	}
	var underlay []string
	for _, key := range cniAddressKeys {
		address, _, _ := strings.Cut(node.Annotations[key], "/")
		underlay = append(underlay, address)
	}
	return append(within("the pod range of Node "+node.Name, converted.PodRanges),
		hosts(allocator.Evicted, "an address of Node "+node.Name, own...),
		hosts(allocator.Warned, "the CNI's address on Node "+node.Name, parseAddresses(underlay)...))
}

// slimNode adds to trimNode what reservedByNode reads.
func slimNode(object any) (any, error) {
	trimmed, err := trimNode(object)
	if node, ok := object.(*corev1.Node); ok && err == nil {
		slim := trimmed.(*corev1.Node)
		slim.Spec.PodCIDR, slim.Spec.PodCIDRs = node.Spec.PodCIDR, node.Spec.PodCIDRs
		for _, key := range cniAddressKeys {
			if value, found := node.Annotations[key]; found {
				metav1.SetMetaDataAnnotation(&slim.ObjectMeta, key, value)
			}
		}
	}
	return trimmed, err
}

// reservedBySlice also finds the pods of a CNI that ignores the Nodes' ranges.
func reservedBySlice(slice *discoveryv1.EndpointSlice) reservations {
	var addresses []netip.Addr
	for i := range slice.Endpoints {
		addresses = append(addresses, parseAddresses(slice.Endpoints[i].Addresses)...)
	}
	service := convert.SliceService(slice)
	if service == (model.ObjectName{Namespace: metav1.NamespaceDefault, Name: "kubernetes"}) {
		return reservations{hosts(allocator.Evicted, "an address of the API server", addresses...)}
	}
	// Anyone may write a slice, and one may rightly point at a service's address.
	return reservations{hosts(allocator.Kept, "an endpoint in EndpointSlice "+convert.Name(slice).String(), addresses...)}
}

func reservedByService(service *corev1.Service) reservations {
	return reservations{hosts(allocator.Kept, "the ClusterIP of Service "+convert.Name(service).String(), parseAddresses(service.Spec.ClusterIPs)...)}
}

func reservedByServiceCIDR(cidr *networkingv1.ServiceCIDR) reservations {
	return within("ServiceCIDR "+cidr.Name, convert.Prefixes(cidr.Spec.CIDRs))
}

func router(peer, address string) *allocator.Reservation {
	return hosts(allocator.Evicted, "the router of EdgePeer "+peer, parseAddresses([]string{address})...)
}

func reservedByPeer(peer *v1alpha1.EdgePeer) reservations {
	return reservations{router(peer.Name, string(peer.Spec.Address))}
}

// reservedByEdgeNode finds the routers of peers that name a default gateway.
func reservedByEdgeNode(edgeNode *v1alpha1.EdgeNode) (all reservations) {
	if edgeNode.Spec.Role != v1alpha1.RoleEdge {
		return nil
	}
	for _, session := range edgeNode.Status.Sessions {
		all = append(all, router(session.Peer, session.Address))
	}
	return all
}

var rangesSource = allocator.Source{Kind: "ranges"}

func sourceOf(object client.Object) allocator.Source {
	return allocator.Source{Kind: fmt.Sprintf("%T", object), ObjectName: convert.Name(object)}
}

// watchReserved returns once every reservation is known.
func (o *operator) watchReserved(ctx context.Context, config *rest.Config) error {
	o.mu.Lock()
	o.reserve(rangesSource, o.Ranges.reservations())
	o.mu.Unlock()
	cidrsErr := reserveFrom(ctx, o, reservedByServiceCIDR)
	if meta.IsNoMatchError(cidrsErr) {
		o.Logger.Warn("the API server lacks ServiceCIDRs, so only --service-cidrs and the ClusterIPs in use are kept from services")
		cidrsErr = nil
	}
	o.followDialled(ctx, config)
	return errors.Join(cidrsErr,
		reserveFrom(ctx, o, reservedByNode), reserveFrom(ctx, o, reservedBySlice), reserveFrom(ctx, o, reservedByService),
		reserveFrom(ctx, o, reservedByPeer), reserveFrom(ctx, o, reservedByEdgeNode))
}

func reserveFrom[T any, Pointer objectPointer[T]](ctx context.Context, o *operator, reservedBy func(*T) reservations) error {
	return onChange[T, Pointer](ctx, o, func(before, after *T) {
		var all reservations
		if after != nil {
			all = reservedBy(after)
		}
		o.reserve(sourceOf(Pointer(cmp.Or(after, before))), all)
	})
}

func (o *operator) reserve(source allocator.Source, all reservations) {
	holders, pooled := o.allocator.Reserve(source, all)
	for _, owner := range holders {
		o.serviceQueue.Add(owner)
	}
	if pooled {
		o.wakeWaiting()
		o.wakePools()
	}
}

// reserveAll is watchReserved for a preview, which dials nothing.
func reserveAll(a *allocator.Allocator, objects *Objects) {
	a.Reserve(rangesSource, objects.Ranges.reservations())
	reserveEach(a, objects.ServiceCIDRs, reservedByServiceCIDR)
	reserveEach(a, objects.Nodes, reservedByNode)
	reserveEach(a, objects.Slices, reservedBySlice)
	reserveEach(a, objects.Services, reservedByService)
	reserveEach(a, objects.Peers, reservedByPeer)
	reserveEach(a, objects.EdgeNodes, reservedByEdgeNode)
}

func reserveEach[T any, Pointer objectPointer[T]](a *allocator.Allocator, objects []T, reservedBy func(*T) reservations) {
	for i := range objects {
		a.Reserve(sourceOf(Pointer(&objects[i])), reservedBy(&objects[i]))
	}
}

// evictions says why a service is about to lose any of its addresses. The view must be locked.
func (o *operator) evictions(addresses []netip.Addr, next allocator.Grant) (all []*fault) {
	for _, address := range addresses {
		if why := o.allocator.Eviction(address); why != nil && !slices.Contains(next.Addresses(), address) {
			all = append(all, faultf(why.Reason, "%s, so the service lost it", why.Message))
		}
	}
	return all
}
