package iptables

import (
	"context"
	"slices"
)

// Lost implements dataplane.Backend. It finds what a flush leaves: a built-in chain that no longer leads to edgelb's.
func (b *Backend) Lost(ctx context.Context) (bool, error) {
	if b.accept == nil {
		return false, nil // nothing was written
	}
	for _, s := range b.stacks {
		actual, err := s.programs.snapshot(ctx)
		if err != nil {
			return false, err
		}
		actual.ignoreForwardAccept()
		if slices.ContainsFunc(hooks, func(id chainID) bool { return len(actual.jumps[id]) == 0 }) {
			return true, nil
		}
	}
	return false, nil
}
