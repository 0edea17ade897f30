package bench_test

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/test/lab"
)

// BenchmarkMillionFlows times flows and top beside `conntrack -L` on each edge in turn. The flows are on four edges with
// replication off, since nf_conntrack_max is the machine's own setting, and usually 262,144 for each namespace.
func BenchmarkMillionFlows(b *testing.B) {
	const perNode = 250_000
	l := lab.Start(b, lab.Options{Nodes: []string{"edge1", "edge2", "edge3", "edge4", "worker1"}, AgentArgs: []string{"--replication=false"}})
	pod := l.Pods(b, "web", lab.Placement{"worker1": 1}).Pods()[0]
	address, edge := l.Expose(b, "web", "ports: [{port: 80}, {port: 81, endPort: 84}]"), l.Host("edge1")
	makeFlows(b, pod.Node, pod.Port(lab.PodPort), pod.Port(lab.PodPort), 1, perNode)
	for i, edge := range l.Edges() {
		makeFlows(b, edge, address.Port(81+uint16(i)), pod.Port(lab.PodPort), model.DefaultMarkMask, perNode)
	}
	idle := peakMiB(b, edge.Agent)

	times := map[string][]time.Duration{}
	timed := func(name, want string, command *exec.Cmd) {
		start := time.Now()
		text, err := command.CombinedOutput()
		if times[name] = append(times[name], time.Since(start)); err != nil || !strings.Contains(string(text), want) {
			b.Fatalf("%s: %v: %.500s", name, err, text)
		}
	}
	for b.Loop() {
		timed("flows", "the first 1000 of at least", l.Control.Command(lab.Binary(b), "flows", "web"))
		timed("top", "default/web", l.Control.Command(lab.Binary(b), "top", "web"))
		script := ""
		for _, edge := range l.Edges() {
			script += "ip netns exec " + edge.Namespace() + " conntrack -L >/dev/null;"
		}
		timed("conntrack", "flow entries", edge.Command("sh", "-c", script))
	}
	b.ReportMetric(0, "ns/op")
	for name, all := range times {
		reportSeconds(b, name, all)
	}
	b.ReportMetric(peakMiB(b, edge.Agent)-idle, "MiB-more-agent")
}
