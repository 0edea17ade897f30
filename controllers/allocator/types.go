package allocator

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/edge/model"
)

// Request is what a service asks for.
type Request struct {
	Owner           model.Owner
	NamespaceLabels labels.Set
	// Families get an address each, in this order. Those that are also in OptionalFamilies may go without.
	Families, OptionalFamilies []model.Family
	// Addresses pins the address of a family.
	Addresses []netip.Addr
	Ports     []v1alpha1.GrantedPort
	Terms
	// Exclusive says that the service would take its neighbours' traffic, so
	// that it must rather have no address than stay on a shared one.
	Exclusive bool
	// Recorded is the grant in the service's status.
	Recorded Grant
	// Inherited are addresses that another controller left in that status.
	// They are adopted or reported, and never replaced unasked.
	Inherited []netip.Addr
	// Overlap is how long the service keeps an address that it leaves.
	Overlap time.Duration
	Now     time.Time
}

// Terms are the parts of a request that can make an address move when they change.
type Terms struct {
	Pool       string
	SharingKey string
	// Pods identifies the pods of a service that is announced only by edges that have some.
	Pods string
}

// UnknownPods stands for Terms.Pods in a grant that may have been made for other pods than the present.
const UnknownPods = "?"

// Grant is what a service holds: each of the ports on each of the addresses.
type Grant struct {
	Leases   []Lease
	Retiring []Retiring
	Ports    []v1alpha1.GrantedPort
	Terms
}

// Lease is one address of a grant.
type Lease struct {
	Address netip.Addr
	// Pool contains the address, or is the last pool that did.
	Pool string
}

// Addresses returns the addresses of the leases.
func (g Grant) Addresses() []netip.Addr {
	addresses := make([]netip.Addr, len(g.Leases))
	for i, lease := range g.Leases {
		addresses[i] = lease.Address
	}
	return addresses
}

// Equal reports whether two grants are the same.
func (g Grant) Equal(other Grant) bool {
	return g.Terms == other.Terms && slices.Equal(g.Leases, other.Leases) && slices.Equal(g.Retiring, other.Retiring) && slices.Equal(g.Ports, other.Ports)
}

// AnswersOn returns the addresses of the leases, and those that are retiring.
func (g Grant) AnswersOn() []netip.Addr {
	addresses := g.Addresses()
	for _, old := range g.Retiring {
		addresses = append(addresses, old.Address)
	}
	return addresses
}

func (g Grant) has(address netip.Addr) bool {
	return slices.ContainsFunc(g.Leases, func(lease Lease) bool { return lease.Address == address })
}

func (g Grant) lease(family model.Family) (Lease, bool) {
	for _, lease := range g.Leases {
		if model.FamilyOf(lease.Address) == family {
			return lease, true
		}
	}
	return Lease{}, false
}

// Result is the answer to a request.
type Result struct {
	// Grant is what the service is to hold from now on. Beside a refusal, it is what the service may keep.
	Grant Grant
	// Refusal says why the request is not met.
	Refusal *Refusal
	// Shortfall says why an optional family has no address, or that the service keeps a reserved one.
	Shortfall *Refusal
}

// Refusal is a condition's reason, with a message that names the cause and ends with the fix.
type Refusal struct {
	Reason, Message string
	Fix             model.Fix
}

func refuse(reason, format string, args ...any) *Refusal {
	return &Refusal{Reason: reason, Message: fmt.Sprintf(format, args...), Fix: model.FixIn(args...)}
}

// Occupant is something that has addresses which the allocator did not give it.
type Occupant struct {
	// Node is set for a node, and Service otherwise.
	Node    string
	Service model.Owner
	// Adoptable marks addresses that the Service will ask to inherit.
	Adoptable bool
}

func (o Occupant) String() string {
	if o.Node != "" {
		return "Node " + o.Node
	}
	return o.Service.String()
}

// FormatPort writes a port as kubectl does, such as 80/TCP or 10000-20000/UDP.
func FormatPort(port v1alpha1.GrantedPort) string {
	if port.EndPort > port.Port {
		return fmt.Sprintf("%d-%d/%s", port.Port, port.EndPort, port.Protocol)
	}
	return fmt.Sprintf("%d/%s", port.Port, port.Protocol)
}

func overlap(a, b v1alpha1.GrantedPort) bool {
	return a.Protocol == b.Protocol && a.Port <= max(b.Port, b.EndPort) && b.Port <= max(a.Port, a.EndPort)
}
