package iptables

import (
	"github.com/edgelb/edgelb/edge/model"
)

// watcher notices changes to the kernel's rules without running a program.
type watcher interface {
	// changed reports whether rules may have changed since the last call.
	changed() (bool, error)
	// wrote says that edgelb made an edit, so that changed need not report it.
	wrote(edit) error
}

func newWatcher(v variant, family model.Family, watched ...table) watcher {
	if v == variantNFT {
		return &nftWatcher{}
	}
	return &legacyWatcher{family: family, watched: watched, seen: map[table]legacyState{}}
}
