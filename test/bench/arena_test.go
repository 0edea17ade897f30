package bench

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/edgelb/edgelb/test/bench/report"
	"github.com/edgelb/edgelb/test/lab"
)

// Each contender has nodes of its own, all on one link: one that the router
// sends to, and one that holds the pods.
const (
	nftablesEdge, nftablesWorker          = "edge1", "worker1"
	iptablesEdge, iptablesWorker          = "edge2", "worker2"
	kubeNFTablesEntry, kubeNFTablesWorker = "worker3", "worker4"
	kubeIPTablesEntry, kubeIPTablesWorker = "worker5", "worker6"
	// The bare nodes have no rules at all. They serve plain routing and HAProxy.
	bareEntry, bareWorker = "worker7", "worker8"
)

var (
	edgelbNodes = []string{nftablesEdge, iptablesEdge, nftablesWorker, iptablesWorker}
	peerNodes   = []string{kubeNFTablesEntry, kubeNFTablesWorker, kubeIPTablesEntry, kubeIPTablesWorker, bareEntry, bareWorker}
)

// An arena is the lab in which edgelb and its peers take turns. Between
// sections no agent runs, and kube-proxy is ended or frozen.
type arena struct {
	*run
	lab      *lab.Lab
	services *catalogue
	// backends has a pod for each node.
	backends map[string]backend
	proxies  []*proxy
	paths    []path
}

// newArena gives each node a backend, and routes the Services' endpoints to the sink.
func newArena(t *testing.T, r *run, nodes []string, sink string) *arena {
	l := startLab(t, lab.Options{
		Nodes:      nodes,
		Dataplanes: map[string]string{iptablesEdge: lab.IPTables, iptablesWorker: lab.IPTables},
		// It would lose its lease while Services are seeded.
		OperatorArgs: []string{"--leader-elect=false"},
	})
	a := &arena{run: r, lab: l, backends: map[string]backend{}}
	for _, node := range l.Nodes() {
		a.backends[node.Name] = startBackend(t, l, node.Name)
		if node.Name != sink {
			node.IP(t, fmt.Sprintf("route add %s via %s", sinkRange, l.Host(sink).V4))
		}
	}
	a.services = &catalogue{lab: l, sink: a.backends[sink]}
	a.services.sink.answerOn(t, sinkRange)
	return a
}

func startArena(t *testing.T, r *run) *arena {
	a := newArena(t, r, slices.Concat(edgelbNodes, peerNodes), bareWorker)
	l := a.lab
	l.Host(bareEntry).NFT(t, "flush ruleset")
	l.Host(bareWorker).NFT(t, "flush ruleset")

	a.proxies = slices.DeleteFunc([]*proxy{
		a.kubeProxy(report.KubeProxyIPTables, kubeIPTablesEntry, lab.IPTables),
		a.kubeProxy(report.KubeProxyNFTables, kubeNFTablesEntry, lab.NFTables),
		a.agent(report.EdgelbIPTables, iptablesWorker),
		a.agent(report.EdgelbNFTables, nftablesWorker),
	}, func(p *proxy) bool { return !r.wants(p.subject) })
	a.paths = slices.DeleteFunc(a.layPaths(t), func(p path) bool { return !r.wants(p.subject) })

	// kube-proxy's second nodes keep these few rules at every size, which saves minutes and can only favour it.
	for node, mode := range map[string]string{kubeNFTablesWorker: lab.NFTables, kubeIPTablesWorker: lab.IPTables} {
		l.Host(node).StartKubeProxy(t, mode).Kill(t)
	}
	return a
}

// startAgents runs edgelb on all its nodes until the test ends.
func (a *arena) startAgents(t *testing.T, replicate bool) {
	for _, name := range edgelbNodes {
		agent := a.lab.Host(name).Agent
		setFlag(agent, "--replication", fmt.Sprint(replicate))
		agent.Start(t)
		t.Cleanup(func() {
			agent.Stop(t)
			setFlag(agent, "--replication", "true")
			setFlag(agent, "--transport", string(native))
		})
	}
	for _, name := range edgelbNodes {
		a.lab.Host(name).AwaitAgent(t)
	}
	awaitFastPath(t, a.lab, nftablesEdge, a.lab.Options.FastPath)
}

// setFlag takes effect at the process's next start, and reports whether it changed anything.
func setFlag(p *lab.Process, name, value string) bool {
	if slices.Contains(p.Args, name+"="+value) {
		return false
	}
	p.Args = append(slices.DeleteFunc(p.Args, func(arg string) bool { return strings.HasPrefix(arg, name+"=") }), name+"="+value)
	return true
}

// A proxy is a service proxy on a node of its own.
type proxy struct {
	subject report.Subject
	process *lab.Process
	// client is a pod on its node.
	client backend
	// cleanup removes what flushing the rules does not.
	cleanup []string
	// size is the number of Services in the kernel's rules, or -1.
	size int
}

func (a *arena) agent(subject report.Subject, node string) *proxy {
	agent := a.lab.Host(node).Agent
	return &proxy{subject: subject, process: agent, client: a.backends[node], cleanup: []string{agent.Args[0], "cleanup"}, size: -1}
}

func (a *arena) kubeProxy(subject report.Subject, node, mode string) *proxy {
	process := a.lab.Host(node).Prepare("kube-proxy", "kube-proxy", "--kubeconfig="+a.lab.AdminKubeconfig(),
		"--hostname-override="+node, "--proxy-mode="+mode, "--cluster-cidr="+clusterRange.String(), "--nodeport-addresses=primary",
		// The default holds a change back for up to a second. The flag is for both modes.
		"--iptables-min-sync-period=0s",
		// The size of the conntrack table is a setting of the whole machine.
		"--conntrack-max-per-core=0", "--oom-score-adj=0")
	return &proxy{subject: subject, process: process, client: a.backends[node], size: -1}
}

// wipe ends the proxy and leaves its node as after a boot.
func (p *proxy) wipe(t *testing.T) {
	t.Helper()
	p.process.Kill(t)
	resetRules(t, p.client.Node)
	if p.cleanup != nil {
		p.client.Node.Run(t, p.cleanup...)
	}
	p.size = -1
}

// freeze keeps a proxy that is slow to start off the cores, while another has its turn.
func (p *proxy) freeze() { p.process.Signal(syscall.SIGSTOP) }
func (p *proxy) thaw()   { p.process.Signal(syscall.SIGCONT) }
