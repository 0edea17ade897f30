package plan

import (
	"maps"
	"math"
	"slices"

	"github.com/edgelb/edgelb/edge/model"
)

const (
	// maxSlots bounds the sum of an EndpointSet's weights, unless it has more endpoints
	// than that. A back end may spend a map element on each unit of weight.
	maxSlots = 16384
	// shareTolerance is how far rounding may move a backend's share, relative to it.
	shareTolerance = 0.005
	// maxHopWeight is the kernel's limit for a next hop.
	maxHopWeight = 256
)

// weigh gives each candidate a small whole weight, such that each backend's
// candidates together get the backend's share. All shares must be above zero.
func weigh(chosen []candidate, backends []model.Backend) []uint16 {
	if len(chosen) == 0 {
		return nil
	}
	counts := make([]int, len(backends))
	for _, c := range chosen {
		counts[c.backend]++
	}
	perPod := make([]float64, len(backends))
	smallest, total := math.Inf(1), 0.0
	for i, count := range counts {
		if count > 0 {
			perPod[i] = float64(backends[i].Weight) / float64(count)
			smallest, total = min(smallest, perPod[i]), total+float64(backends[i].Weight)
		}
	}
	exactEnough := func(scale float64) bool {
		return !slices.ContainsFunc(perPod, func(share float64) bool {
			return math.Abs(math.Round(share*scale)-share*scale) > shareTolerance*share*scale
		})
	}
	scale, limit := 1/smallest, maxSlots/total
	for step := 2.0; scale < limit && !exactEnough(scale); step++ {
		scale = step / smallest
	}
	scale = min(scale, limit)

	weights := make([]uint16, len(chosen))
	for i, c := range chosen {
		weights[i] = uint16(max(1, math.Round(perPod[c.backend]*scale)))
	}
	return weights
}

// nextHops adds up the weights by node, scaled to what the kernel takes.
func nextHops(chosen []candidate, weights []uint16) []NextHop {
	sums := map[model.NodeName]int{}
	largest := 0
	for i, c := range chosen {
		sums[c.node] += int(weights[i])
		largest = max(largest, sums[c.node])
	}
	scale := min(1, maxHopWeight/float64(largest))
	var hops []NextHop
	for _, node := range slices.Sorted(maps.Keys(sums)) {
		hops = append(hops, NextHop{node, uint16(max(1, math.Round(float64(sums[node])*scale)))})
	}
	return hops
}

func gcd(a, b uint16) uint16 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
