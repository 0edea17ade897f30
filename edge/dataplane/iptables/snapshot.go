package iptables

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// snapshot is what iptables-save showed of one family.
type snapshot struct {
	// own holds the bodies of edgelb's chains.
	own map[chainID]string
	// jumps holds the rules in other chains that lead to edgelb's.
	jumps map[chainID][]jump
	// foreignRules counts the rules that have nothing to do with edgelb.
	foreignRules int
	// calicos counts the rules of Felix's that each chain starts with. Felix takes that place back from anyone.
	calicos map[chainID]int
	// calicoEndsMangle is true if those end a reply's way through mangle's PREROUTING.
	calicoEndsMangle bool
}

type jump struct {
	text  string
	first bool // in its chain, but for Felix's
}

// parseSnapshot reads the output of iptables-save.
func parseSnapshot(saved string) snapshot {
	s := snapshot{own: map[chainID]string{}, jumps: map[chainID][]jump{}, calicos: map[chainID]int{}}
	rules := map[chainID][]string{}
	var current table
	for line := range strings.Lines(saved) {
		line = strings.TrimSpace(line)
		if name, ok := strings.CutPrefix(line, "*"); ok {
			current = table(name)
		}
		if !slices.Contains(tables, current) {
			continue
		}
		if strings.HasPrefix(line, ":"+chainPrefix) {
			name, _, _ := strings.Cut(line[1:], " ")
			s.own[chainID{current, name}] = ""
		} else if appended, ok := strings.CutPrefix(line, "-A "); ok {
			name, text, _ := strings.Cut(appended, " ")
			id := chainID{current, name}
			rules[id] = append(rules[id], text)
		}
	}
	for id, texts := range rules {
		if strings.HasPrefix(id.name, chainPrefix) {
			s.own[id] = body(texts)
			continue
		}
		for i, text := range texts {
			if _, ours := s.own[chainID{id.table, targetOf(text)}]; ours {
				s.jumps[id] = append(s.jumps[id], jump{text, i == s.calicos[id]})
				continue
			}
			s.foreignRules++
			if i == s.calicos[id] && (isCalicos(text) || strings.Contains(text, `--comment "cali:`)) {
				s.calicos[id]++
			}
		}
	}
	s.calicoEndsMangle = s.calicos[chainID{mangle, "PREROUTING"}] > 0 &&
		slices.ContainsFunc(rules[chainID{mangle, calicoPrefix + "PREROUTING"}], func(text string) bool {
			return strings.Contains(text, "ESTABLISHED") && targetOf(text) == "ACCEPT"
		})
	return s
}

// targetOf returns the chain that a rule jumps or goes to, if it ends with one.
func targetOf(text string) string {
	words := strings.Fields(text)
	if n := len(words); n >= 2 && (words[n-2] == "-j" || words[n-2] == "-g") {
		return words[n-1]
	}
	return ""
}

// ignoreForwardAccept hides what ForwardAccept looks after.
func (s snapshot) ignoreForwardAccept() {
	delete(s.own, acceptChain)
	for id, jumps := range s.jumps {
		s.jumps[id] = slices.DeleteFunc(jumps, func(j jump) bool { return targetOf(j.text) == acceptChain.name })
	}
}

// repair returns the edit after which edgelb has exactly the wanted chains,
// entered by the first rule of each hooked chain after Felix's, and by no other rule.
func (s snapshot) repair(want map[chainID]string, hooked []chainID) edit {
	e := chainEdit(s.own, want)
	inPlace := map[chainID]bool{}
	for _, id := range slices.SortedFunc(maps.Keys(s.jumps), chainID.compare) {
		if slices.Contains(hooked, id) && slices.Equal(s.jumps[id], []jump{{hookRule(id), true}}) {
			inPlace[id] = true
			continue
		}
		for _, jump := range s.jumps[id] {
			e.command(id.table, rule("-D", id.name, jump.text))
		}
	}
	for _, id := range hooked {
		if !inPlace[id] {
			e.command(id.table, rule("-I", id.name, strconv.Itoa(s.calicos[id]+1), hookRule(id)))
		}
	}
	return e
}
