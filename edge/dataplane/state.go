package dataplane

import (
	"errors"
	"slices"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// Health says how the kernel stands to the plan. The later value is the graver.
type Health uint8

const (
	// InSync means that the last write succeeded.
	InSync Health = iota
	// Behind means that writes fail, and the old rules work.
	Behind
	// Unknown means that writes fail and the kernel cannot be read, or that nothing has been tried yet.
	Unknown
	// Broken means that rules are proven lost, and their repair has failed.
	Broken
)

func (h Health) String() string { return [...]string{"InSync", "Behind", "Unknown", "Broken"}[h] }

// Generation numbers the updates, from 1.
type Generation uint64

// ErrStarting is a State's error until the first write has been tried.
var ErrStarting = errors.New("waiting for a complete view of the cluster, and for the first rules")

// State is what the kernel has. It is never changed once returned.
type State struct {
	Health Health
	// Err is nil when Health is InSync.
	Err error
	// Generation is the last update that the kernel has, but for the large services in Pending.
	Generation Generation
	Pending    []Pending
	// NotForwarding are the families in which the node's IP forwarding is off.
	NotForwarding []model.Family
}

// Pending is a service address of which the kernel lacks a change. It has all that came before From.
type Pending struct {
	plan.ServiceAddress
	From Generation
}

// Has reports whether the kernel has an update's rules for the service addresses that match.
func (s State) Has(generation Generation, match func(plan.ServiceAddress) bool) bool {
	return s.Generation >= generation && !slices.ContainsFunc(s.Pending, func(p Pending) bool { return p.From <= generation && match(p.ServiceAddress) })
}

// Facts are what the Stack has learnt of the node, which a plan must allow for. They are never changed once returned.
type Facts struct {
	Machine      model.Machine
	Capabilities model.Capabilities
	// Refused holds what the kernel said of the rules that it refuses.
	Refused map[plan.ServiceAddress]string
	// IPv6Error says why the tunnel has no IPv6, and NoDevices why there can be no tunnel.
	IPv6Error string
	NoDevices error
}
