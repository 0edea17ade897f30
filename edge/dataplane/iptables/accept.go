package iptables

import (
	"maps"
	"slices"
	"strings"

	"github.com/edgelb/edgelb/edge/model"
)

var acceptChain = chainID{filter, chainPrefix + "ACCEPT"}

const acceptJump = "-j " + chainPrefix + "ACCEPT"

// A reach is how much of edgelb's traffic the accept covers.
type reach uint8

const (
	// reachNothing leaves the chain empty, or out.
	reachNothing reach = iota
	// reachTransit leaves out what enters or leaves a local pod, replies aside, so no network policy is passed.
	reachTransit
	reachAll
)

// A placement says where the jump belongs among FORWARD's other rules.
type placement struct {
	// at is the number of those rules before it, or nowhere.
	at    int
	reach reach
}

const nowhere = -1

// A placer decides that from the rules, and from what has happened to them.
type placer struct {
	// passed holds the rules that have stood before the jump.
	passed map[string]bool
	// overtakers are the policies that have moved from there to behind it, and so will again.
	overtakers map[string]bool
}

// place takes FORWARD's other rules and the jump's present placement.
func (p *placer) place(f *firewall, rules []string, now placement) placement {
	end := slices.IndexFunc(rules, f.closes)
	closed := end >= 0
	if !closed && !f.dropsByDefault() {
		return placement{at: nowhere}
	}
	if !closed {
		end = len(rules)
	}
	isPolicy := func(text string) bool { return f.mayDrop(text) && !f.closes(text) }

	at := now.at
	if at == nowhere || at > end {
		at = end
	}
	// An agent that starts has no memory, but the last one left the reach short.
	restarted := p.passed == nil && now.at != nowhere && now.reach < reachAll
	if p.passed == nil {
		p.passed, p.overtakers = map[string]bool{}, map[string]bool{}
	}
	for _, text := range rules[at:end] {
		if (restarted || p.passed[text]) && isPolicy(text) {
			p.overtakers[text] = true
		}
	}
	// One that is gone with its chain is not about to come back.
	maps.DeleteFunc(p.overtakers, func(text string, _ bool) bool {
		target, _ := actionOf(text)
		return !slices.Contains(rules, text) && f.lines(target) == nil
	})
	overtaken := len(p.overtakers) > 0
	if !overtaken && slices.ContainsFunc(rules[at:end], isPolicy) {
		at = end
	}
	for _, text := range rules[:at] {
		p.passed[text] = true
	}

	switch {
	case slices.ContainsFunc(rules[at:], isCalicos) && slices.ContainsFunc(f.rules(calicoPrefix+"from-hep-forward"), f.mayDrop):
		return placement{at, reachNothing} // host endpoints' policy judges transit too, and accepts what it allows
	case overtaken, slices.ContainsFunc(rules[end:], isPolicy), !closed && slices.ContainsFunc(rules, isCalicos):
		// Felix may be one that appends, even while it stands first. It accepts for its pods itself.
		return placement{at, reachTransit}
	}
	return placement{at, reachAll}
}

func isCalicos(text string) bool {
	target, _ := actionOf(text)
	return strings.HasPrefix(target, calicoPrefix)
}

// acceptRules accept edgelb's flows, and no others.
func acceptRules(marks model.Marks, external []string, r reach) (rules []string) {
	const accept = "-j ACCEPT"
	steered := "-m mark --mark " + markValue(marks.Owned(marks.Steer()), marks.Owned(marks.Mask))
	ours := flowMarkedAny(marks.All())
	switch r {
	case reachNothing:
	case reachTransit:
		rules = []string{rule(toDevices, steered, accept), rule(ours, reply, accept), rule("-m connmark ! --mark", markValue(marks.Masquerade, marks.All()), leave)}
		for _, in := range external {
			for _, out := range external {
				rules = append(rules, rule("-i", in, "-o", out, translated, accept))
			}
		}
	case reachAll:
		// A flow without the owner bit is an older agent's, or another program's that the firewall has let in.
		rules = []string{rule(steered, accept), rule(ours, "-m conntrack --ctstatus CONFIRMED", accept), rule(ours, flowMarked(marks.Owner, marks.Owner), accept)}
	}
	return rules
}

// reachOf reads the accept chain, which an agent with other marks or devices may have written.
func reachOf(rules []string) reach {
	switch {
	case len(rules) == 0:
		return reachNothing
	case strings.HasPrefix(rules[0], toDevices):
		return reachTransit
	}
	return reachAll
}
