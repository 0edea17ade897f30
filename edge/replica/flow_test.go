package replica

import (
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
)

func TestClosedBy(t *testing.T) {
	for name, c := range map[string]struct {
		entry conntrack.Entry
		ago   time.Duration
	}{
		"a reset":                        {conntrack.Entry{State: conntrack.Closed, Timeout: 4 * time.Second}, 5 * time.Second},
		"an orderly close":               {conntrack.Entry{State: conntrack.TimeWait, Timeout: 100 * time.Second}, 19 * time.Second},
		"a last ACK that went elsewhere": {conntrack.Entry{State: conntrack.LastAck, Timeout: 20 * time.Second}, 9 * time.Second},
		"a lease given as it closed":     {conntrack.Entry{State: conntrack.TimeWait, Timeout: time.Hour}, 0},
	} {
		earliest := birth(time.Now().Add(-c.ago).UnixMilli())
		got := closedBy(&c.entry)
		if latest := birth(time.Now().Add(-c.ago).UnixMilli()); got < earliest || got > latest {
			t.Errorf("%s: dated %d ms off", name, got-earliest)
		}
	}
}
