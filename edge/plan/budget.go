package plan

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/edgelb/edgelb/edge/model"
)

// size measures a service against the budgets. Counting it takes no more time than reading its objects.
type size struct {
	// endpoints are those that its slices list, ready or not.
	endpoints int
	// The others are summed over its addresses. An entry is one endpoint behind one port.
	entries, ports, sourceRanges int
}

func (s size) plus(other size) size {
	return size{s.endpoints + other.endpoints, s.entries + other.entries, s.ports + other.ports, s.sourceRanges + other.sourceRanges}
}

func (p *Planner) maxEndpoints() int { return cmp.Or(p.config.MaxEndpoints, model.MaxEndpoints) }
func (p *Planner) maxEntries() int   { return cmp.Or(p.config.MaxEntries, model.MaxEntries) }

// above names a budget of which the size takes more than a share, or returns "".
// It leaves out the size itself, or every pod that came or went would be a new event.
func (p *Planner) above(s size, percent int) string {
	for _, budget := range [...]struct {
		used, most int
		unit       string
	}{
		{s.endpoints, p.maxEndpoints(), "endpoints"},
		{s.ports, model.MaxPorts, "ports (ports × addresses)"},
		{s.entries, p.maxEntries(), "entries (ports × endpoints × addresses)"},
		{s.sourceRanges, model.MaxSourceRanges, "source ranges (ranges × addresses)"},
	} {
		if budget.used*100 > budget.most*percent {
			return fmt.Sprintf("the budget of %d %s", budget.most, budget.unit)
		}
	}
	return ""
}

func (p *Planner) overBudget(s size) string { return p.above(s, 100) }

const budgetFix model.Fix = "make it smaller, or split it into several"

// warnNearBudget gives notice, since a service can grow past its budget with no edit.
func (p *Planner) warnNearBudget(o *outcome, s size) {
	const percent = 80
	if budget := p.above(s, percent); budget != "" {
		o.report(model.ReasonNearBudget, false, "the service takes more than %d%% of %s; before it grows past that, %s", percent, budget, budgetFix)
	}
}

func countEndpoints(from []backendSlice) (count int) {
	for _, slice := range from {
		count += len(slice.Endpoints)
	}
	return count
}

func countEntries(from []backendSlice, targets []targetPort) (count int) {
	for _, target := range targets {
		count += len(from[target.slice].Endpoints)
	}
	return count
}

// subset cuts a ClusterIP's slices down to the budget, in place. Each keeps at least one endpoint,
// so every port still has one. Nodes choose differently, so together they use all endpoints.
func (j *serviceJob) subset(whole size) {
	share := min(float64(j.maxEndpoints())/float64(whole.endpoints), float64(j.maxEntries())/float64(max(whole.entries, 1)))
	node := j.config.Node
	if j.offered() && !j.service.InternalLocal {
		node = "" // an edge must choose among the endpoints that their nodes expect traffic for
	}
	type ranked struct {
		model.Endpoint
		local bool
		hash  uint64
	}
	for i, slice := range j.slices {
		all := make([]ranked, len(slice.Endpoints))
		for k, endpoint := range slice.Endpoints {
			hash := sha256.Sum256(append(endpoint.Address.AsSlice(), node...))
			all[k] = ranked{endpoint, j.service.InternalLocal && endpoint.Node == node && endpoint.State != model.NotReady, binary.BigEndian.Uint64(hash[:])}
		}
		slices.SortFunc(all, func(a, b ranked) int {
			return cmp.Or(trueFirst(a.local, b.local), cmp.Compare(b.State, a.State), cmp.Compare(a.hash, b.hash))
		})
		kept := &model.Slice{Family: slice.Family, Ports: slice.Ports}
		for _, r := range all[:min(len(all), max(1, int(share*float64(len(all)))))] {
			kept.Endpoints = append(kept.Endpoints, r.Endpoint)
		}
		j.slices[i].Slice = kept
	}
}
