package report

import (
	"fmt"
	"slices"
	"strings"
)

// flat is how much slower one change may get over the whole range of sizes and still count as flat.
const flat = 1.5

// A verdict is a target and what was measured. A target whose samples are missing gets none.
type verdict struct {
	what, target, measured string
	met                    bool
}

type judge struct {
	*Results
	all []verdict
}

func (r *Results) verdicts() []verdict {
	j := &judge{Results: r}
	j.edgeAlone()
	j.crowd()
	j.dropping()
	j.wholePath()
	j.programming()
	j.growth()
	j.budgets()
	j.denials()
	j.idle()
	j.replication()
	return j.all
}

func (j *judge) add(what, target string, met bool, format string, args ...any) {
	j.all = append(j.all, verdict{what, target, fmt.Sprintf(format, args...), met})
}

// advantage is how many times better ours is than theirs.
func advantage(ours, theirs Series) float64 {
	if ours.Metric.moreIsBetter() {
		return ours.Median() / theirs.Median()
	}
	return theirs.Median() / ours.Median()
}

// ranked returns the subjects' series, the best first.
func (j *judge) ranked(metric Metric, size int, subjects ...Subject) (all []Series) {
	for _, subject := range subjects {
		if s, found := j.find(metric, subject, size); found {
			all = append(all, s)
		}
	}
	slices.SortStableFunc(all, func(a, b Series) int {
		switch lead := advantage(a, b); {
		case lead > 1:
			return -1
		case lead < 1:
			return 1
		}
		return 0
	})
	return all
}

// versus calls f with a subject's series and the best of the peers', if there are both.
func (j *judge) versus(metric Metric, size int, subject Subject, peers []Subject, f func(ours, theirs Series)) {
	if ours, found := j.find(metric, subject, size); found {
		if theirs := j.ranked(metric, size, peers...); len(theirs) > 0 {
			f(ours, theirs[0])
		}
	}
}

func (j *judge) programming() {
	faster := func(what string, metric Metric, subject Subject, peers []Subject, target string, times float64) {
		j.versus(metric, j.MainSize, subject, peers, func(ours, theirs Series) {
			lead := advantage(ours, theirs)
			j.add(what, target, lead >= times, "%s times as fast as %s", figure(lead), theirs.Subject)
		})
	}
	at := " at " + count(j.MainSize) + " Services"
	faster("Start"+at, Start, EdgelbNFTables, kubeProxies, "5 times as fast", 5)
	faster("One change"+at, Change, EdgelbNFTables, kubeProxies, "10 times as fast", 10)
	j.versus(Memory, j.MainSize, EdgelbNFTables, kubeProxies, func(ours, theirs Series) {
		share := ours.Median() / theirs.Median()
		j.add("Memory"+at, "at most 0.6", share <= 0.6, "%s of %s", figure(share), theirs.Subject)
	})
	j.versus(ConnectTime, j.MainSize, EdgelbNFTables, kubeProxies, func(ours, theirs Series) {
		j.add("Connect time"+at, "within the peer's spread, or less", ours.Median() <= slices.Max(theirs.Samples),
			"%s of %s", figure(ours.Median()/theirs.Median()), theirs.Subject)
	})
	faster("Start, iptables back end", Start, EdgelbIPTables, []Subject{KubeProxyIPTables}, "faster", 1)
	faster("One change, iptables back end", Change, EdgelbIPTables, []Subject{KubeProxyIPTables}, "faster", 1)
}

func (j *judge) growth() {
	sizes := j.sizes(Start)
	if len(sizes) < 2 {
		return
	}
	least, most := sizes[0], sizes[len(sizes)-1]
	grows := func(what string, metric Metric, limit float64) {
		small, foundSmall := j.find(metric, EdgelbNFTables, least)
		large, foundLarge := j.find(metric, EdgelbNFTables, most)
		if foundSmall && foundLarge {
			times := large.Median() / small.Median()
			j.add(fmt.Sprintf("%s, from %s to %s Services", what, count(least), count(most)),
				fmt.Sprintf("at most %.3g times", limit), times <= limit, "%s times", figure(times))
		}
	}
	grows("One change", Change, flat)
	grows("Start", Start, float64(most)/float64(least))
	grows("Memory", Memory, float64(most)/float64(least))
}

// budgets judges each back end by its worst shape.
func (j *judge) budgets() {
	for _, percent := range j.sizes(UsualChange) {
		for _, backend := range []Subject{EdgelbNFTables, EdgelbIPTables} {
			var medians, slowdowns, growths []float64
			for _, subject := range largestOn(backend) {
				usual, found := j.find(UsualChange, subject, percent)
				if !found {
					continue
				}
				for _, metric := range []Metric{WhileMade, WhileChanged, WhileDeleted} {
					slowest, _ := j.find(metric, subject, percent)
					slowdowns = append(slowdowns, slowest.Median()/usual.Median())
				}
				median, _ := j.find(WhileApplied, subject, percent)
				medians = append(medians, median.Median()/usual.Median())
				growth, _ := j.find(Growth, subject, percent)
				growths = append(growths, growth.Median())
			}
			if growths != nil {
				beside := fmt.Sprintf(" an object at %d%% of its budget, %s", percent, backend)
				j.add("Median change beside"+beside, "at most 10 times as long", slices.Max(medians) <= 10, "up to %s times", figure(slices.Max(medians)))
				j.add("Slowest change beside"+beside, "at most 10 times as long", slices.Max(slowdowns) <= 10, "up to %s times", figure(slices.Max(slowdowns)))
				j.add("Memory for"+beside, "under 256 MiB", slices.Max(growths) < 256, "up to %s MiB", figure(slices.Max(growths)))
			}
		}
	}
	for _, size := range j.sizes(Refused) {
		refused, _ := j.find(Refused, OverBudget, size)
		j.add("Refusal of an object over its budget", "within 1 s", refused.Median() <= 1, "%s s", figure(refused.Median()))
	}
}

// denials judges each back end by its slowest sample.
func (j *judge) denials() {
	for _, size := range j.sizes(DeniedByService) {
		for _, backend := range []Subject{EdgelbNFTables, EdgelbIPTables} {
			var times []float64
			for _, metric := range []Metric{DeniedByService, DeniedByPool, DeniedByOneMore, DeniedByNewList} {
				taken, _ := j.find(metric, backend, size)
				times = append(times, taken.Samples...)
			}
			if times != nil {
				j.add("Denial of a source, "+string(backend), "within 1 s", slices.Max(times) <= 1000, "up to %s ms", figure(slices.Max(times)))
			}
		}
	}
}

func (j *judge) idle() {
	var busiest Subject
	var most float64
	for _, subject := range agents {
		idle, foundIdle := j.find(IdleCPU, subject, j.MainSize)
		audit, foundAudit := j.find(AuditCPU, subject, j.MainSize)
		if foundIdle && foundAudit && idle.Median()+audit.Median() >= most {
			busiest, most = subject, idle.Median()+audit.Median()
		}
	}
	if busiest != "" {
		j.add("Busiest idle agent, with repair checks", "under 1% of a core", most < 1, "%s%% (%s)", figure(most), strings.ToLower(string(busiest)))
	}
	if writes, found := j.find(IdleWrites, Cluster, j.MainSize); found {
		j.add("API writes of an idle cluster, but leases", "none", slices.Max(writes.Samples) == 0, "%.0f", slices.Max(writes.Samples))
	}
}

func (j *judge) replication() {
	for _, subject := range modes {
		on, foundOn := j.find(Replicated, subject, 0)
		off, foundOff := j.find(Unreplicated, subject, 0)
		if foundOn && foundOff {
			cost := 100 * (1 - on.Median()/off.Median())
			j.add("Cost of replication, "+string(subject), "under 5% of the connection rate", cost < 5, "%.1f%%", cost)
		}
	}
}
