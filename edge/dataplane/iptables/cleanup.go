package iptables

import (
	"context"
	"errors"
	"os/exec"

	"github.com/edgelb/edgelb/edge/model"
)

// Cleanup removes edgelb's chains and the jumps to them, in both variants and
// both families, and nothing else. A variant that is not installed is skipped.
func Cleanup(ctx context.Context, keepForwardAccept bool) error {
	var failures []error
	for _, v := range variants {
		for _, family := range []model.Family{model.IPv4, model.IPv6} {
			p, err := findPrograms(ctx, v, family)
			if err == nil {
				err = p.cleanup(ctx, keepForwardAccept)
			}
			if !errors.Is(err, exec.ErrNotFound) {
				failures = append(failures, err)
			}
		}
	}
	return errors.Join(failures...)
}

func (p *programs) cleanup(ctx context.Context, keepForwardAccept bool) error {
	s, err := p.snapshotIfUsed(ctx)
	if err != nil {
		return err
	}
	if keepForwardAccept {
		s.ignoreForwardAccept()
	}
	return p.restore(ctx, s.repair(nil, nil).script())
}
