package iptables

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"

	"github.com/edgelb/edgelb/edge/model"
)

// hintChains are made by kubelet, in the mangle table of the variant that it uses.
var hintChains = []string{"KUBE-IPTABLES-HINT", "KUBE-KUBELET-CANARY"}

// installation is one variant's programs, one for each family.
type installation []*programs

// findInstallations returns the variants that are installed, nft first.
func findInstallations(ctx context.Context, families []model.Family) ([]installation, error) {
	if len(families) == 0 {
		return nil, errors.New("no IP family was given")
	}
	var found []installation
	var missing []error
	for _, v := range variants {
		var all installation
		for _, family := range families {
			p, err := findPrograms(ctx, v, family)
			if errors.Is(err, exec.ErrNotFound) {
				missing = append(missing, err)
				break
			}
			if err != nil {
				return nil, err
			}
			all = append(all, p)
		}
		if len(all) == len(families) {
			found = append(found, all)
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("iptables is not installed: %w", errors.Join(missing...))
	}
	return found, nil
}

// choose returns the index of the variant that the host uses, and why: the one
// with kubelet's chains, else with more rules, else with edgelb's, else the first
// that the kernel has.
func choose(ctx context.Context, found []installation) (index int, reason string, err error) {
	for i, all := range found {
		if hinted, err := all.hasHint(); hinted || err != nil {
			return i, "kubelet uses it", err
		}
	}
	reason, best := "no variant has rules", []int{0, 0}
	if len(found) > 1 && !kernelHasNFTables() {
		index = 1
	}
	for i, all := range found {
		var foreign, own int
		for _, p := range all {
			s, err := p.snapshotIfUsed(ctx)
			if err != nil {
				return 0, "", err
			}
			s.ignoreForwardAccept()
			foreign, own = foreign+s.foreignRules, own+len(s.own)
		}
		if score := []int{foreign, own}; slices.Compare(score, best) > 0 {
			index, reason, best = i, "it has the most rules", score
		}
	}
	return index, reason, nil
}

func (all installation) hasHint() (bool, error) {
	for _, p := range all {
		if hinted, err := p.hasChain(mangle, hintChains...); hinted || err != nil {
			return hinted, err
		}
	}
	return false, nil
}

// hasChain reports whether any of the chains exists. It does not create the table.
func (p *programs) hasChain(t table, names ...string) (bool, error) {
	if used, err := tablesInUse(p.variant, p.family); err != nil || !slices.Contains(used, t) {
		return false, err
	}
	for _, name := range names {
		if exists, err := p.ChainExists(string(t), name); exists || err != nil {
			return exists, err
		}
	}
	return false, nil
}

// snapshotIfUsed runs no program for a variant that has no tables, which the kernel may lack.
func (p *programs) snapshotIfUsed(ctx context.Context) (snapshot, error) {
	if used, err := tablesInUse(p.variant, p.family); len(used) == 0 || err != nil {
		return snapshot{}, err
	}
	return p.snapshot(ctx)
}

// tablesInUse asks the kernel, because running iptables on a table creates it.
func tablesInUse(v variant, family model.Family) ([]table, error) {
	if v == variantLegacy {
		return legacyTables(family)
	}
	return nftTables(family)
}
