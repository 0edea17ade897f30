package bench

import (
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/edgelb/edgelb/test/bench/report"
)

// auditEvery is how often an agent compares all of its plan with the kernel.
const auditEvery = time.Hour

// measureIdle does not wait for the full comparison. A restart over intact
// rules makes the same comparison and lists the cluster too, so its cost is an upper bound.
func (a *arena) measureIdle(t *testing.T) {
	a.startAgents(t, true)
	size := a.services.size()
	nodes := map[report.Subject]string{
		report.EdgeNFTables: nftablesEdge, report.EdgeIPTables: iptablesEdge,
		report.WorkerNFTables: nftablesWorker, report.WorkerIPTables: iptablesWorker,
	}
	for subject, name := range nodes {
		node := a.lab.Host(name)
		node.Agent.Restart(t)
		node.AwaitAgent(t)
		a.awaitCalm(t)
		a.record(t, subject, size, samples{report.AuditCPU: percentOfCore(cpuTime(node.Agent), auditEvery)})
	}
	a.lab.Router.AwaitSessions(t, a.lab.Edges()...)
	time.Sleep(a.idle / 2) // The restarts' reports are written meanwhile.

	for range a.repeats {
		writes, before := a.apiWrites(t), map[report.Subject]time.Duration{}
		for subject, name := range nodes {
			before[subject] = cpuTime(a.lab.Host(name).Agent)
		}
		start := time.Now()
		time.Sleep(a.idle)
		for subject, name := range nodes {
			a.record(t, subject, size, samples{report.IdleCPU: percentOfCore(cpuTime(a.lab.Host(name).Agent)-before[subject], time.Since(start))})
		}
		a.record(t, report.Cluster, size, samples{report.IdleWrites: a.writesSince(t, writes)})
	}
}

var writeRequests = regexp.MustCompile(`(?m)^apiserver_request_total\{(.*verb="(?:POST|PUT|PATCH|APPLY|DELETE|DELETECOLLECTION)".*)\} (\S+)$`)

// writeCounts holds the API server's count of requests for each set of labels.
type writeCounts map[string]float64

// apiWrites counts everyone's requests to write anything but leases, whether or not they changed an object.
func (a *arena) apiWrites(t *testing.T) writeCounts {
	t.Helper()
	metrics, err := a.lab.Kubectl("", "get", "--raw", "/metrics")
	check(t, err)
	counts := writeCounts{}
	for _, series := range writeRequests.FindAllStringSubmatch(metrics, -1) {
		if !strings.Contains(series[1], `resource="leases"`) {
			counts[series[1]], err = strconv.ParseFloat(series[2], 64)
			check(t, err)
		}
	}
	if len(counts) == 0 {
		t.Fatal("the API server's metrics show no writes, not even those that loaded the Services")
	}
	return counts
}

func (a *arena) writesSince(t *testing.T, before writeCounts) (total float64) {
	t.Helper()
	for labels, count := range a.apiWrites(t) {
		if more := count - before[labels]; more > 0 {
			t.Logf("%.0f writes: %s", more, labels)
			total += more
		}
	}
	return total
}
