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
