package edge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strconv"
	"time"

	"github.com/edgelb/edgelb/edge/dataplane/iptables"
	"github.com/edgelb/edgelb/edge/dataplane/nftables"
	"github.com/edgelb/edgelb/edge/dataplane/routing"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/replica"
)

// Config holds a node's settings. New fills in Plan.Families and Plan.Capabilities.
type Config struct {
	Log     *slog.Logger
	Plan    model.Config
	Sysctls routing.Sysctls
	// ReplicationPort is zero if flows are not replicated.
	ReplicationPort uint16
	// DrainDelay is how long routers get to act on the graceful-shutdown community.
	DrainDelay time.Duration
	Conntrack  Conntrack
}

// Conntrack holds node-wide conntrack settings. Zero leaves one alone.
type Conntrack struct {
	MaxPerCore, Min                              int
	TCPEstablished, TCPCloseWait, UDP, UDPStream time.Duration
}

// apply goes on where the kernel refuses: the node works without these.
func (c Conntrack) apply(log *slog.Logger, sysctls routing.Sysctls) {
	size := max(c.MaxPerCore*runtime.NumCPU(), c.Min)
	if text, err := sysctls.Get("netfilter/nf_conntrack_max"); err == nil {
		if current, _ := strconv.Atoi(text); current >= size {
			size = 0 // never shrink the table
		}
	}
	for name, value := range map[string]int{
		"nf_conntrack_max":                     size,
		"nf_conntrack_tcp_timeout_established": int(c.TCPEstablished.Seconds()),
		"nf_conntrack_tcp_timeout_close_wait":  int(c.TCPCloseWait.Seconds()),
		"nf_conntrack_udp_timeout":             int(c.UDP.Seconds()),
		"nf_conntrack_udp_timeout_stream":      int(c.UDPStream.Seconds()),
	} {
		if value == 0 {
			continue
		}
		if err := sysctls.Set("netfilter/"+name, strconv.Itoa(value)); err != nil {
			log.Warn("the kernel refused a conntrack setting; going on without it", "sysctl", "net.netfilter."+name, "value", value, "error", err)
		}
	}
}

// openBackend fails with the reason if the chosen back end cannot work. It never tries the other.
func (n *Node) openBackend(ctx context.Context) error {
	config := &n.config.Plan
	switch config.Dataplane {
	case model.NFTables:
		backend, err := nftables.New(ctx, n.log)
		if err != nil {
			return err
		}
		n.backend, n.pinner = backend, backend
		n.setCapabilities(backend.Capabilities())
		n.forwardAccept, err = iptables.NewForwardAccept(ctx, n.log, config.Families, config.Marks)
		n.removeOtherBackend = func(ctx context.Context) error { return iptables.Cleanup(ctx, true) }
		return err
	case model.IPTables:
		backend, err := iptables.New(ctx, n.log, config.Families)
		if err != nil {
			return err
		}
		n.backend = backend
		n.setCapabilities(backend.Capabilities())
		n.removeOtherBackend = func(context.Context) error { return nftables.Cleanup() }
		return nil
	}
	return fmt.Errorf("unknown back end %q; use nftables or iptables", config.Dataplane)
}

// CapabilitiesOf returns a back end's capabilities on a kernel that lacks nothing, for a plan that is made off the node.
func CapabilitiesOf(backend model.Dataplane) model.Capabilities {
	if backend == model.IPTables {
		return iptables.Capabilities()
	}
	return model.Capabilities{}
}

// setCapabilities adds to a back end's capabilities what follows from them, and what routing lacks.
func (n *Node) setCapabilities(stated model.Capabilities) {
	config := &n.config.Plan
	config.Capabilities = stated
	config.Lacks.HashSeed = !n.config.Sysctls.HasHashSeed()
	_, config.Lacks.EgressHook = config.Lacks.Of(model.IPv4, model.FeaturePins)
	if _, lost := config.Lacks.Of(model.IPv6, model.FeatureFamily); lost {
		config.Families = []model.Family{model.IPv4}
	}
	for _, gap := range config.Lacks.Features {
		n.log.Warn("the kernel lacks a feature; going on without it", "feature", gap.Feature, "family", gap.Family, "needs", gap.Needs)
	}
}

// Cleanup removes all that edgelb has put on this node. The agent must not be running.
func Cleanup(ctx context.Context, sysctls routing.Sysctls, marks model.Marks) error {
	err := errors.Join(nftables.Cleanup(), iptables.Cleanup(ctx, false), routing.Cleanup(sysctls))
	_, flowsErr := replica.Cleanup(marks)
	return errors.Join(err, flowsErr)
}
