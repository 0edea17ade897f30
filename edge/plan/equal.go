package plan

import (
	"reflect"
	"slices"
)

// These are reflect.DeepEqual, but for the long lists, on which that is a hundred times slower.

func (o *outcome) equal(other *outcome) bool {
	return o.healthPort == other.healthPort && slices.Equal(o.problems, other.problems) && o.edge.equal(other.edge) &&
		slices.EqualFunc(o.claims, other.claims, func(a, b claim) bool {
			return a.created == b.created && a.rank == b.rank && a.withheld == b.withheld && a.equal(b.Frontend)
		})
}

func (e *edgeOutcome) equal(other *edgeOutcome) bool {
	if e == nil || other == nil {
		return e == other
	}
	return e.endpoints == other.endpoints && slices.Equal(e.pods, other.pods) && slices.Equal(e.nodes, other.nodes) &&
		slices.Equal(e.checks, other.checks) && reflect.DeepEqual(e.served, other.served)
}

func (f *Frontend) equal(other *Frontend) bool {
	if f == other || f == nil || other == nil {
		return f == other
	}
	rest := func(f Frontend) *Frontend {
		f.FromEdge, f.Inside, f.Outside, f.SourceRanges, f.Hosted, f.Live = nil, nil, nil, nil, nil, nil
		return &f
	}
	return f.FromEdge.equal(other.FromEdge) && f.Inside.equal(other.Inside) && f.Outside.equal(other.Outside) &&
		slices.Equal(f.SourceRanges, other.SourceRanges) && slices.Equal(f.Hosted, other.Hosted) && slices.Equal(f.Live, other.Live) &&
		reflect.DeepEqual(rest(*f), rest(*other))
}

func (s *EndpointSet) equal(other *EndpointSet) bool {
	if s == nil || other == nil {
		return s == other
	}
	rest := func(s EndpointSet) *EndpointSet {
		s.Endpoints = nil
		return &s
	}
	return slices.Equal(s.Endpoints, other.Endpoints) && reflect.DeepEqual(rest(*s), rest(*other))
}
