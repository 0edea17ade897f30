package nftables

import (
	"errors"
	"math"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// importAffinities copies the first release's sets of sources, one for each port
// and endpoint, before they are removed. Each source's timeout starts again.
func (b *Backend) importAffinities(d *dialect, t *table, rules *plan.Rules) error {
	var errs []error
	imported := map[string]bool{}
	for _, frontend := range rules.Frontends {
		if frontend.Affinity == 0 || model.FamilyOf(frontend.Address) != d.family {
			continue
		}
		memory, seeds := d.affinityMap(frontend), affinitySeeds(frontend)
		var elements []element
		for _, set := range frontend.EndpointSets() {
			for _, endpoint := range set.Endpoints {
				old := &setSpec{name: "affinity_" + digest(frontend.AffinityGroup, endpoint.String())}
				if !t.kernel.sets[old.name] {
					continue
				}
				errs = append(errs, b.kernel.dumpElements(t.protocol, old, func(source dumpedElement) {
					key := newTuple()
					for _, seed := range seeds {
						key = key.number(uint32(uint64(jhash([]byte(source.key), seed)) * math.MaxUint32 >> 32))
					}
					if !imported[string(key)] {
						imported[string(key)] = true
						elements = append(elements, element{memory, string(key), addressKey(endpoint.Addr())})
					}
				}))
			}
		}
		var batch batch
		batch.elements(unix.NFT_MSG_NEWSETELEM, t.protocol, elements[:min(len(elements), maxAffinities)], frontend.Affinity)
		errs = append(errs, b.kernel.commit(&batch))
	}
	return errors.Join(errs...)
}
