package iptables

import (
	"maps"
	"slices"
	"strings"
)

// edit is a change to one family's tables. Each table changes atomically.
type edit map[table]*tableEdit

type tableEdit struct {
	written  map[string]string // chain name to its new body
	deleted  []string
	commands []string // for chains that edgelb does not own
}

func (e edit) of(t table) *tableEdit {
	if e[t] == nil {
		e[t] = &tableEdit{written: map[string]string{}}
	}
	return e[t]
}

func (e edit) write(id chainID, body string) { e.of(id.table).written[id.name] = body }

func (e edit) delete(id chainID) {
	t := e.of(id.table)
	t.deleted = append(t.deleted, id.name)
}

func (e edit) command(in table, line string) {
	t := e.of(in)
	t.commands = append(t.commands, line)
}

// chainEdit returns the edit that turns one set of chains into another.
func chainEdit(have, want map[chainID]string) edit {
	e := edit{}
	for id, body := range want {
		// iptables before 1.8.6 prints MAC addresses in capitals.
		if old, exists := have[id]; !exists || old != body && !strings.EqualFold(old, body) {
			e.write(id, body)
		}
	}
	for id := range have {
		if _, wanted := want[id]; !wanted {
			e.delete(id)
		}
	}
	return e
}

// script returns the edit as input for iptables-restore --noflush.
func (e edit) script() string {
	var text strings.Builder
	line := func(parts ...string) {
		for _, part := range parts {
			text.WriteString(part)
		}
		text.WriteByte('\n')
	}
	for _, name := range tables {
		t := e[name]
		if t == nil {
			continue
		}
		written, deleted := slices.Sorted(maps.Keys(t.written)), slices.Sorted(slices.Values(t.deleted))
		line("*", string(name))
		for _, chain := range slices.Concat(written, deleted) {
			line(":", chain, " - [0:0]") // makes the chain, or empties it
		}
		for _, chain := range written {
			for text := range strings.Lines(t.written[chain]) {
				line("-A ", chain, " ", strings.TrimSuffix(text, "\n"))
			}
		}
		for _, command := range t.commands {
			line(command)
		}
		for _, chain := range deleted {
			line("-X ", chain)
		}
		line("COMMIT")
	}
	return text.String()
}
