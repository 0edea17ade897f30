package iptables

import (
	"regexp"
	"slices"
	"strings"
)

// calicoPrefix starts the names of Felix's chains.
const calicoPrefix = "cali-"

// firewall reads other programs' chains in a filter table, each when it is first needed.
type firewall struct {
	// list returns a chain as iptables -S prints it, and nothing if there is no such chain.
	list   func(chain string) ([]string, error)
	listed map[string][]string
	err    error
}

func (f *firewall) lines(chain string) []string {
	if _, known := f.listed[chain]; !known && f.err == nil {
		f.listed[chain], f.err = f.list(chain)
	}
	return f.listed[chain]
}

func (f *firewall) rules(chain string) (rules []string) {
	for _, line := range f.lines(chain) {
		if text, ok := strings.CutPrefix(line, "-A "+chain+" "); ok {
			rules = append(rules, text)
		}
	}
	return rules
}

func (f *firewall) dropsByDefault() bool {
	return slices.Contains(f.lines("FORWARD"), "-P FORWARD DROP")
}

var commentMatch = regexp.MustCompile(`-m comment --comment ("(\\.|[^"\\])*"|\S+)`)

// actionOf returns a rule's target, and whether every packet takes it.
func actionOf(text string) (target string, always bool) {
	words := strings.Fields(commentMatch.ReplaceAllString(text, ""))
	at := slices.IndexFunc(words, func(word string) bool { return word == "-j" || word == "-g" })
	if at < 0 || at+1 == len(words) {
		return "", false
	}
	return words[at+1], at == 0
}

// An effect is what a rule's target does, as far as the accept's place depends on it.
type effect uint8

const (
	// enters leads to another program's chain, which must be read.
	enters effect = iota
	passes
	logs
	judges
	refuses
)

var targetEffects = map[string]effect{
	"": passes, "ACCEPT": passes, "RETURN": passes, "MARK": passes, "HMARK": passes, "CONNMARK": passes, "CLASSIFY": passes,
	"SET": passes, "TCPMSS": passes, "TEE": passes, "LED": passes, "IDLETIMER": passes, "RATEEST": passes,
	"LOG": logs, "NFLOG": logs, "AUDIT": logs,
	"NFQUEUE": judges, "QUEUE": judges, "SYNPROXY": judges,
	"DROP": refuses, "REJECT": refuses,
}

func effectOf(target string) effect {
	switch {
	case strings.HasPrefix(target, chainPrefix):
		return passes
	case strings.HasPrefix(target, calicoPrefix): // there may be thousands of them
		return judges
	}
	return targetEffects[target]
}

// mayDrop reports whether a rule can stop some packet, itself or in a chain that it leads to.
func (f *firewall) mayDrop(text string) bool {
	target, _ := actionOf(text)
	if effectOf(target) == enters { // or it is a target that is not known here
		return f.lines(target) == nil || slices.ContainsFunc(f.rules(target), f.mayDrop)
	}
	return effectOf(target) >= judges
}

// closes reports whether a rule stops every packet, itself or in a chain that only logs before it does.
func (f *firewall) closes(text string) bool {
	target, always := actionOf(text)
	if !always || effectOf(target) != enters {
		return always && effectOf(target) == refuses
	}
	for _, inner := range f.rules(target) {
		if target, _ := actionOf(inner); effectOf(target) != logs {
			return f.closes(inner)
		}
	}
	return false
}
