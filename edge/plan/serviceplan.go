package plan

import (
	"net/netip"

	"github.com/edgelb/edgelb/edge/model"
)

// ServicePlan is a node's part in one service. It stays valid when the plan changes.
type ServicePlan struct {
	Mode        model.Mode
	OwnPodsOnly bool
	// Limited says that some node applies limits to the service's sources.
	Limited bool
	// Frontends are those that the service holds against all other claims.
	Frontends []*Frontend
	// Addresses are the node's own.
	Addresses []netip.Addr
}

// ServicePlan has no frontends for a service that has no external address.
func (p *Planner) ServicePlan(owner model.Owner) ServicePlan {
	service, planned := p.edgeServices[owner], p.outcomes[owner]
	if service == nil || planned == nil {
		return ServicePlan{}
	}
	part := ServicePlan{Mode: service.Mode, OwnPodsOnly: service.OwnPodsOnly, Limited: service.Limits != (model.Limits{}), Addresses: p.site.addresses}
	for _, claim := range planned.claims {
		if held := p.plan.Rules.Frontends[claim.FrontendKey]; claim.rank == rankEdge && held != nil && held.Owner == owner {
			part.Frontends = append(part.Frontends, held)
		}
	}
	return part
}
