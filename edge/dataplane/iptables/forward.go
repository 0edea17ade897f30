package iptables

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/go-iptables/iptables"

	"github.com/edgelb/edgelb/edge/model"
)

// ForwardAccept lets edgelb's flows past a DROP policy or a closing reject in
// iptables' FORWARD chain, which an accept anywhere else cannot overrule. Every
// other rule decides first. It acts in each variant that has a filter table,
// and creates none.
type ForwardAccept struct {
	log    *slog.Logger
	marks  model.Marks
	places []*forwardPlace
	// external is Host.External as of the last call.
	external []string
}

// forwardPlace is the FORWARD chain of one family in one variant.
type forwardPlace struct {
	variant  variant
	family   model.Family
	programs *programs // nil if the variant is not installed
	watcher  watcher
	placer   placer
	settled  bool
	warned   bool
}

// NewForwardAccept fails if iptables is not installed. It writes nothing.
func NewForwardAccept(ctx context.Context, log *slog.Logger, families []model.Family, marks model.Marks) (*ForwardAccept, error) {
	found, err := findInstallations(ctx, families)
	if err != nil {
		return nil, err
	}
	installed := slices.Concat(found...)
	a := &ForwardAccept{log: log, marks: marks}
	for _, v := range variants {
		for _, family := range families {
			place := &forwardPlace{variant: v, family: family, watcher: newWatcher(v, family, filter)}
			if i := slices.IndexFunc(installed, func(p *programs) bool { return p.variant == v && p.family == family }); i >= 0 {
				place.programs = installed[i]
			}
			a.places = append(a.places, place)
		}
	}
	return a, nil
}

// Ensure adds, moves or removes the rules and reports whether it wrote. It runs no
// program unless the kernel's rules have changed since the last call.
func (a *ForwardAccept) Ensure(ctx context.Context, external []string) (changed bool, err error) {
	moved := !slices.Equal(external, a.external)
	a.external = external
	for _, place := range a.places {
		place.settled = place.settled && !moved
		wrote, placeErr := a.ensure(ctx, place)
		place.settled = placeErr == nil
		if placeErr != nil {
			err = errors.Join(err, fmt.Errorf("FORWARD chain of %s-%s: %w", programName(place.family), place.variant, placeErr))
		}
		changed = changed || wrote
	}
	return changed, err
}

func (a *ForwardAccept) ensure(ctx context.Context, place *forwardPlace) (wrote bool, err error) {
	if changed, err := place.watcher.changed(); err != nil || place.settled && !changed {
		return false, err
	}
	if used, err := tablesInUse(place.variant, place.family); err != nil || !slices.Contains(used, filter) {
		return false, err
	}
	if place.programs == nil {
		a.warn(place, "the program is not installed")
		return false, nil
	}
	e, err := a.missing(place)
	if err != nil && strings.Contains(err.Error(), "incompatible") {
		a.warn(place, "the table was written with nft")
		return false, nil
	}
	if err != nil || len(e) == 0 {
		return false, err
	}
	return true, place.programs.restore(ctx, e.script())
}

func (a *ForwardAccept) warn(place *forwardPlace, reason string) {
	if !place.warned {
		a.log.Warn("cannot add to a filter table; a DROP policy in its FORWARD chain will stop service traffic",
			"program", programName(place.family)+"-"+string(place.variant), "reason", reason)
	}
	place.warned = true
}

// missing returns the edit that leaves the right chain, and one jump to it in the right place.
func (a *ForwardAccept) missing(place *forwardPlace) (edit, error) {
	f := &firewall{list: place.programs.listFilter, listed: map[string][]string{}}
	forward := f.rules("FORWARD")
	now := placement{at: slices.Index(forward, acceptJump)}
	others := slices.DeleteFunc(slices.Clone(forward), func(text string) bool { return text == acceptJump })
	have := map[chainID]string{}
	if (now.at != nowhere || !place.settled) && f.lines(acceptChain.name) != nil {
		have[acceptChain], now.reach = body(f.rules(acceptChain.name)), reachOf(f.rules(acceptChain.name))
	}
	want := place.placer.place(f, others, now)
	if f.err != nil {
		return nil, f.err
	}
	var chains map[chainID]string
	if want.at != nowhere {
		chains = map[chainID]string{acceptChain: body(acceptRules(a.marks, a.external, want.reach))}
	}
	e := chainEdit(have, chains)
	if jumps := len(forward) - len(others); jumps > 1 || want.at != now.at {
		for range jumps {
			e.command(filter, "-D FORWARD "+acceptJump)
		}
		if want.at == len(others) {
			e.command(filter, "-A FORWARD "+acceptJump)
		} else if want.at != nowhere {
			e.command(filter, rule("-I FORWARD", strconv.Itoa(want.at+1), acceptJump))
		}
	}
	if want.at != nowhere && want.reach < reachAll && len(e) > 0 {
		a.log.Info("a policy may stand behind edgelb's accept in FORWARD, so traffic to this node's pods is left to that policy to accept",
			"program", programName(place.family)+"-"+string(place.variant))
	}
	return e, nil
}

func (p *programs) listFilter(chain string) ([]string, error) {
	lines, err := p.List(string(filter), chain)
	// For a chain that is not there, iptables-nft 1.8.9 says that it is incompatible, with the same status.
	if failure, ok := errors.AsType[*iptables.Error](err); ok && chain != "FORWARD" && failure.ExitStatus() == 1 {
		return nil, nil
	}
	return lines, err
}
