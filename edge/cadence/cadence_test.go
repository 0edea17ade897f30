package cadence

import (
	"testing"
	"time"
)

func TestTheNextBeatIsAboutAPeriodAway(t *testing.T) {
	const ms = time.Millisecond
	for last, want := range map[time.Duration]time.Duration{0: 250 * ms, 3 * ms: 250 * ms, 124 * ms: 250 * ms, 126 * ms: 500 * ms, 999 * ms: 1250 * ms} {
		if got := next(origin.Add(last), 250*ms).Sub(origin); got != want {
			t.Errorf("after %v the next beat is at %v, want %v", last, got, want)
		}
	}
	if wait := Until(time.Time{}, time.Second); wait > 0 {
		t.Errorf("work that was never done waits %v", wait)
	}
}
