package plan

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/edgelb/edgelb/edge/model"
)

func TestEveryBackendsShareIsExactToOnePercent(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var backends []model.Backend
		var chosen []candidate
		var wantTotal, total float64
		for i := range 1 + random.IntN(16) {
			weight := []uint32{1, 1000, 1 + random.Uint32N(1000)}[random.IntN(3)]
			backends, wantTotal = append(backends, model.Backend{Weight: weight}), wantTotal+float64(weight)
			chosen = append(chosen, slices.Repeat([]candidate{{backend: i}}, 1+random.IntN(1<<random.IntN(11)))...)
		}
		sums := make([]float64, len(backends))
		for i, weight := range weigh(chosen, backends) {
			sums[chosen[i].backend] += float64(weight)
			total += float64(weight)
		}
		for i, backend := range backends {
			if got, want := sums[i]/total, float64(backend.Weight)/wantTotal; math.Abs(got/want-1) > 0.01 || total > math.MaxUint32 {
				t.Fatalf("backend %d of %v has the share %g of %.0f, want %g", i, backends, got, total, want)
			}
		}
	}
}

func TestExactSharesAccompanyARouteThatCannotHoldThem(t *testing.T) {
	for want, weights := range map[string][]uint32{
		"[{a 3} {b 1}] []":                   {3, 1},
		"[{a 256} {b 128}] []":               {600, 300},
		"[{a 256} {b 3}] [{a 693} {b 7}]":    {693, 7},
		"[{a 256} {b 1}] [{a 16000} {b 16}]": {16000, 16},
	} {
		if got := fmt.Sprint(nextHops([]candidate{{node: "a"}, {node: "b"}}, weights)); got != want {
			t.Errorf("%v: got %s, want %s", weights, got, want)
		}
	}
}
