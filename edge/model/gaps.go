package model

import (
	"fmt"
	"slices"
)

// Capabilities say what a back end cannot do on a node. The planner goes by
// them and never by the back end's name. The zero value can do everything.
type Capabilities struct {
	// Unsupported holds the features that the back end has on no kernel, each with the cause and the fix.
	Unsupported map[Feature]error
	Lacks       KernelGaps
	// MaxEndpoints and MaxEntries, unless zero, take the place of the budgets of those names.
	MaxEndpoints, MaxEntries int
}

// Supports reports whether the back end has rules for a feature.
func (c Capabilities) Supports(feature Feature) bool { return c.Unsupported[feature] == nil }

// KernelGaps are the optional features that this kernel does not have.
type KernelGaps struct {
	EgressHook bool
	HashSeed   bool
	// Features are those that the back end found missing.
	Features []Gap
}

// Gap is a feature that the kernel lacks in one family.
type Gap struct {
	Family  Family
	Feature Feature
	// Needs names what is missing, such as "the kernel module nft_limit".
	Needs string
}

func (g Gap) String() string { return fmt.Sprintf("%s in %s needs %s", g.Feature, g.Family, g.Needs) }

// Feature is something that only some services use, by the name that users know.
type Feature string

// The features.
const (
	// FeatureFamily stands for all rules of a family.
	FeatureFamily    Feature = "any service"
	FeaturePins      Feature = "pinning flows of mode Direct"
	FeatureSYNProxy  Feature = "limits.synProxy"
	FeatureRateLimit Feature = "limits.newConnectionsPerSourcePerSecond"
	FeatureOpenLimit Feature = "limits.connectionsPerSource"
	FeatureAffinity  Feature = "sessionAffinity"
	// FeatureSourceHash lets edges agree on a source's pod.
	FeatureSourceHash Feature = "sessionAffinity on an edge"
	FeatureSCTP       Feature = "SCTP"
	FeatureDirect     Feature = "mode Direct on an edge"
	FeatureStateless  Feature = "connectionTracking: Disabled"
	// FeatureReplySource corrects the source of a host-network UDP server's replies.
	FeatureReplySource Feature = "replies of host-network UDP servers"
)

// Of returns the gap in a feature, if there is one.
func (k KernelGaps) Of(family Family, feature Feature) (Gap, bool) {
	at := slices.IndexFunc(k.Features, func(g Gap) bool { return g.Family == family && g.Feature == feature })
	if at < 0 {
		return Gap{}, false
	}
	return k.Features[at], true
}
