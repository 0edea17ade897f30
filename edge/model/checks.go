package model

import (
	"net/netip"
	"time"
)

// Check is one active health check of one endpoint.
type Check struct {
	Target netip.AddrPort
	// HTTPPath is empty for a TCP check.
	HTTPPath         string
	Interval         time.Duration
	FailureThreshold int
}

// Period returns the time between two checks that pass. A single failure that
// counts must be found within the interval, timeout and all.
func (c Check) Period() time.Duration {
	if c.FailureThreshold <= 1 {
		return c.Interval / 2
	}
	return c.Interval
}

// The interval between probes follows the quickest BFD, within these bounds.
const (
	MinProbeInterval = 50 * time.Millisecond
	MaxProbeInterval = 250 * time.Millisecond
)

// Probe is a node whose kernel should answer an echo sent over one of edgelb's devices.
type Probe struct {
	Node NodeName
	// Address is an IPv4 address, or a link-local IPv6 address on Device.
	Address netip.Addr
	// Source is this node's address for an IPv4 probe. Left to choose, a kernel
	// with route_localnet on, as kube-proxy sets it, takes the device's own.
	Source netip.Addr
	Device string
}
