// Package cadence lines up the agent's periodic work. Waking a process costs
// more than most of that work, so timers that end together save an idle agent's CPU.
package cadence

import "time"

// origin differs from node to node, so that they do not all send at once.
var origin = time.Now()

// Until returns the wait for the beat that is nearest to one period after last.
func Until(last time.Time, period time.Duration) time.Duration {
	return time.Until(next(last, period))
}

func next(last time.Time, period time.Duration) time.Time {
	return origin.Add(last.Sub(origin).Round(period) + period)
}
