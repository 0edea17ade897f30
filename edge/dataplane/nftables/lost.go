package nftables

import (
	"context"

	"github.com/edgelb/edgelb/edge/model"
)

// essentials name the parts of a table that edgelb never leaves empty while it wants them.
type essentials struct {
	chains, sets []string
}

func (b *Backend) noteWritten() {
	b.written = map[model.Family]essentials{}
	for family, t := range b.ruleset.byFamily {
		var e essentials
		for _, c := range t.base.chains {
			if c.hook != nil {
				e.chains = append(e.chains, c.name)
			}
		}
		for _, set := range t.base.sets {
			if t.filled(set.name) {
				e.sets = append(e.sets, set.name)
			}
		}
		b.written[family] = e
	}
}

func (t *table) filled(set string) bool { return t.sets[set] != nil && len(t.sets[set].elements) > 0 }

// Lost implements dataplane.Backend. It finds what a flush or a deletion leaves: a table, base chain or map that is gone or empty.
func (b *Backend) Lost(context.Context) (bool, error) {
	for family, written := range b.written {
		t := b.ruleset.byFamily[family]
		found, err := b.kernel.inventory(t.protocol)
		if err != nil {
			return false, err
		}
		for _, name := range written.chains {
			have, exists := found.chains[name]
			if held := t.chains[name]; held != nil && held.holders > 0 && (!exists || found.dormant || have == fingerprint(true, nil)) {
				return true, nil
			}
		}
		for _, name := range written.sets {
			empty := t.filled(name)
			if empty && found.sets[name] {
				err = b.kernel.dumpElements(t.protocol, t.sets[name].setSpec, func(dumpedElement) { empty = false })
			}
			if empty || err != nil {
				return err == nil, err
			}
		}
	}
	return false, nil
}
