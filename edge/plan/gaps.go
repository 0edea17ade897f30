package plan

import (
	"fmt"

	"github.com/edgelb/edgelb/edge/model"
)

// blockingGap returns a gap for which the kernel would refuse the frontend's rules.
func (f *Frontend) blockingGap(k model.KernelGaps) (model.Gap, bool) {
	for _, gap := range k.Features {
		if gap.Family == model.FamilyOf(f.Address) && f.needs(gap.Feature) {
			return gap, true
		}
	}
	return model.Gap{}, false
}

func (f *Frontend) needs(feature model.Feature) bool {
	switch feature {
	case model.FeatureSYNProxy:
		return f.Limits.SYNProxy && f.Protocol == model.TCP && f.Outside != nil || f.Limits.SYNProxyIdle
	case model.FeatureRateLimit:
		return f.Limits.NewPerSecond > 0
	case model.FeatureOpenLimit:
		return f.Limits.Open > 0
	case model.FeatureAffinity:
		return f.Affinity > 0 && len(f.EndpointSets()) > 0
	case model.FeatureSourceHash:
		return f.Affinity > 0 && f.steers()
	case model.FeatureSCTP:
		return f.Protocol == model.SCTP
	default: // the planner leaves the others out beforehand
	}
	return false
}

func (f *Frontend) steers() bool { return f.Outside != nil && f.Outside.Source == SourceSteer }

func (f *Frontend) crossesTunnel() bool {
	return f.steers() || f.ECMP != nil || f.FromEdge != nil || len(f.Hosted) > 0
}

// SetCapabilities replaces those in the Config.
func (p *Planner) SetCapabilities(capabilities model.Capabilities) {
	p.config.Capabilities = capabilities
	p.touchAll()
}

// SetConsistentHash replaces that of the Config.
func (p *Planner) SetConsistentHash(on bool) {
	p.config.ConsistentHash, p.hostStale = on, p.hostStale || on != p.config.ConsistentHash
}

// MinIPv6MTU is the MTU below which the kernel takes IPv6 off a device.
const MinIPv6MTU = 1280

// Carries reports whether the tunnel is large enough for a family.
func (t *Tunnel) Carries(family model.Family) bool {
	return family == model.IPv4 || t.OverlayMTU >= MinIPv6MTU
}

// SetIPv6Error records why IPv6 could not be set up between the nodes, or with "" that it could.
func (p *Planner) SetIPv6Error(cause string) {
	p.ipv6Error, p.hostStale = cause, p.hostStale || cause != p.ipv6Error
}

// tunnelLacks says why a family cannot cross this node's tunnel, or returns nil.
func (p *Planner) tunnelLacks(family model.Family) error {
	switch tunnel := p.plan.Routes.Tunnel; {
	case tunnel == nil || family == model.IPv4:
	case !tunnel.Carries(family):
		return fmt.Errorf("the uplink's MTU of %d leaves the tunnel %d, too little for IPv6; %w",
			p.machine.UplinkMTU, tunnel.OverlayMTU, model.Fixf("raise it to %d or more", p.machine.UplinkMTU+MinIPv6MTU-tunnel.OverlayMTU))
	case p.ipv6Error != "":
		return fmt.Errorf("IPv6 cannot be set up in the tunnel: %s", p.ipv6Error)
	}
	return nil
}
