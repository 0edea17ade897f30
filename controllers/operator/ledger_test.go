package operator

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
	"time"
)

func TestLedger(t *testing.T) {
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	l := ledger{}
	assign := func(minute int, node string, maxID, want int32, wantWait time.Duration) {
		t.Helper()
		if id, wait := l.assign(node, maxID, time.Hour, start.Add(time.Duration(minute)*time.Minute)); id != want || wait != wantWait {
			t.Fatalf("%s got id %d and wait %v, want %d and %v", node, id, wait, want, wantWait)
		}
	}
	assign(0, "a", 3, 1, 0)
	assign(0, "b", 3, 2, 0)
	l.release("b", start)
	assign(100, "c", 3, 3, 0) // one never used comes first
	assign(100, "b", 3, 2, 0) // a node gets its own back
	assign(100, "d", 3, 0, 0)
	l.release("c", start.Add(100*time.Minute))
	l.release("a", start.Add(110*time.Minute))
	assign(120, "d", 3, 0, 40*time.Minute)
	assign(200, "d", 3, 3, 0) // the longest rested
	assign(200, "d", 2, 1, 0) // the maximum was lowered
	assign(200, "e", 3, 0, time.Hour)
}

func TestNoIDIsSharedOrReusedEarly(t *testing.T) {
	const quarantine = time.Hour
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		l, now := ledger{}, time.Unix(0, 0)
		ids, lastUser, lastUse := map[string]int32{}, map[int32]string{}, map[int32]time.Time{}
		for range 300 {
			now = now.Add(time.Duration(random.IntN(20)) * time.Minute)
			for node, id := range ids {
				lastUser[id], lastUse[id] = node, now
			}
			node := fmt.Sprint("node", random.IntN(7))
			if random.IntN(3) == 0 {
				l.release(node, now)
				delete(ids, node)
				continue
			}
			id, _ := l.assign(node, 4, quarantine, now)
			if had := ids[node]; had != 0 && had != id {
				t.Fatalf("seed %d: %s went from id %d to %d", seed, node, had, id)
			}
			if id == 0 {
				continue
			}
			if user := lastUser[id]; user != "" && user != node && now.Sub(lastUse[id]) < quarantine {
				t.Fatalf("seed %d: %s got id %d, which %s had %v ago", seed, node, id, user, now.Sub(lastUse[id]))
			}
			ids[node] = id
			data, _ := l.encode()
			l, _ = decodeLedger(data)
		}
	}
}

func FuzzDecodeLedger(f *testing.F) {
	f.Add("1", `{"node":"a","released":"2030-01-01T00:00:00Z"}`)
	f.Add("300", `{}`)
	f.Fuzz(func(t *testing.T, key, text string) {
		l, unreadable := decodeLedger(map[string]string{key: text})
		if len(l)+len(unreadable) != 1 {
			t.Fatalf("the entry became %v and %v", l, unreadable)
		}
		if data, err := l.encode(); err == nil {
			again, _ := decodeLedger(data)
			if !maps.EqualFunc(l, again, func(a, b tenure) bool { return a.Node == b.Node && a.Released.Equal(b.Released) }) {
				t.Errorf("%v came back as %v", l, again)
			}
		}
	})
}
