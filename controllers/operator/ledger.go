package operator

import (
	"encoding/json"
	"fmt"
	"strconv"
	"time"
)

// ledger says which node has, or last had, each edge id.
type ledger map[int32]tenure

type tenure struct {
	Node string `json:"node"`
	// Released is zero while the node is an edge.
	Released time.Time `json:"released,omitzero"`
}

// assign returns a node's id. The node gets its old one if nobody has had it
// since; or else one never used; or else the one that has rested longest, if
// that is longer than the quarantine. With none, wait is the time until the
// next comes free, or zero if all are in use.
func (l ledger) assign(node string, maxID int32, quarantine time.Duration, now time.Time) (id int32, wait time.Duration) {
	var unused, oldest int32
	for candidate := maxID; candidate >= 1; candidate-- {
		switch entry, used := l[candidate]; {
		case !used:
			unused = candidate
		case entry.Node == node:
			id = candidate
		case !entry.Released.IsZero() && (oldest == 0 || !entry.Released.After(l[oldest].Released)):
			oldest = candidate
		}
	}
	switch {
	case id != 0:
	case unused != 0:
		id = unused
	case oldest == 0:
	case now.Sub(l[oldest].Released) >= quarantine:
		id = oldest
	default:
		wait = quarantine - now.Sub(l[oldest].Released)
	}
	l.releaseExcept(node, id, now) // one above a lowered maximum
	if id != 0 {
		l[id] = tenure{Node: node}
	}
	return id, wait
}

func (l ledger) release(node string, now time.Time) { l.releaseExcept(node, 0, now) }

func (l ledger) releaseExcept(node string, kept int32, now time.Time) {
	for id, entry := range l {
		if id != kept && entry.Node == node && entry.Released.IsZero() {
			l[id] = tenure{Node: node, Released: now.UTC().Truncate(time.Second)}
		}
	}
}

// adopt takes an id from an EdgeNode, for when the ledger itself was lost.
func (l ledger) adopt(node string, id int32) {
	for other, entry := range l {
		if other == id || entry.Node == node {
			return
		}
	}
	l[id] = tenure{Node: node}
}

func (l ledger) encode() (map[string]string, error) {
	data := make(map[string]string, len(l))
	for id, entry := range l {
		text, err := json.Marshal(entry)
		if err != nil {
			return nil, err
		}
		data[fmt.Sprint(id)] = string(text)
	}
	return data, nil
}

// decodeLedger also returns the keys of the entries that it cannot read.
func decodeLedger(data map[string]string) (l ledger, unreadable []string) {
	l = ledger{}
	for key, text := range data {
		var entry tenure
		id, err := strconv.ParseUint(key, 10, 8)
		if err != nil || id == 0 || json.Unmarshal([]byte(text), &entry) != nil || entry.Node == "" {
			unreadable = append(unreadable, key)
			continue
		}
		l[int32(id)] = entry
	}
	return l, unreadable
}
