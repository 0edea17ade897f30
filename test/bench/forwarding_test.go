package bench

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgelb/edgelb/test/bench/load"
	"github.com/edgelb/edgelb/test/bench/report"
	"github.com/edgelb/edgelb/test/lab"
)

// measureForwarding runs without replication, which is measured apart. The lab's
// nodes share one kernel, where an idle agent that listens for conntrack's
// events makes every node pay for them, the peers' too.
func (a *arena) measureForwarding(t *testing.T) {
	a.loadKubeProxies(t)
	a.startAgents(t, false)
	a.startHAProxy(t)
	for range a.rounds {
		for _, p := range a.paths {
			if worker := p.backend.Node; p.transport != "" && setFlag(worker.Agent, "--transport", string(p.transport)) {
				worker.Agent.Restart(t)
				worker.AwaitAgent(t)
			}
			p.await(t, a.lab.Client, lab.Patience)
			a.record(t, p.subject, a.services.size(), a.drive(t, p))
		}
	}
}

// loadKubeProxies brings up to date the rules that an earlier section has not.
func (a *arena) loadKubeProxies(t *testing.T) {
	for _, p := range a.proxies {
		i := slices.IndexFunc(a.paths, func(path path) bool { return path.entry == p.client.Node })
		if i < 0 || p.size == a.services.size() {
			continue
		}
		// It writes all its rules in one transaction.
		p.wipe(t)
		p.process.Start(t)
		a.paths[i].await(t, a.lab.Client, startLimit)
		p.process.Kill(t)
		p.size = a.services.size()
	}
}

func (a *arena) drive(t *testing.T, p path) samples {
	client, target := a.lab.Client, p.targets[0]
	a.awaitCalm(t)
	taken := samples{}
	if p.subject != report.HAProxy { // It does not forward UDP.
		packets, err := load.Datagrams(client, p.backend, target, p.backend.endpoints, a.sample)
		p.check(t, err)
		taken[report.Packets] = packets / 1e3
	}
	trips, err := load.RoundTrips(client, p.backend, target, a.sample)
	p.check(t, err)
	taken[report.Latency], taken[report.LatencyTail] = microseconds(report.Quantile(trips, 0.5)), microseconds(report.Quantile(trips, 0.99))
	bits, err := load.Download(client, p.backend, target, a.sample)
	p.check(t, err)
	taken[report.Throughput] = bits / 1e9
	taken[report.Connections] = p.connectionRate(t, client, a.sample)
	return taken
}

// connectionRate is in thousands a second. It leaves no conntrack entries, because all namespaces share one hash table.
func (p path) connectionRate(t *testing.T, client *lab.Host, period time.Duration) float64 {
	t.Helper()
	tally, err := load.Connections(client, p.backend, p.targets, period)
	p.check(t, err)
	if failed := len(tally.Failed); failed > 0 {
		t.Logf("%s: %d connections failed and %d were answered: %v", p.subject, failed, tally.Answered, tally.Failed[0])
		if failed > max(1, tally.Answered/1000) {
			t.Fatal("that is too many for a rate to mean anything")
		}
	}
	forgetFlows(t, p.entry, p.backend.Node)
	return float64(tally.Answered) / tally.Elapsed.Seconds() / 1e3
}

// haproxyDefaults have no logging and no health checks, and every shortcut that suits this traffic.
const haproxyDefaults = `global
  maxconn 1000
defaults
  mode tcp
  balance roundrobin
  timeout connect 10s
  timeout client 1m
  timeout server 1m
  option splice-auto
  option tcp-smart-accept
  option tcp-smart-connect
  option nolinger
`

// startHAProxy gives HAProxy the measured service, and a listener for each of the others.
func (a *arena) startHAProxy(t *testing.T) {
	node := a.lab.Host(bareEntry)
	config := &strings.Builder{}
	config.WriteString(haproxyDefaults)
	listen := func(port int, endpoints []netip.Addr) {
		fmt.Fprintf(config, "listen port%d\n  bind %s:%[1]d\n", port, node.V4)
		for i, endpoint := range endpoints {
			fmt.Fprintf(config, "  server pod%d %s:%d\n", i, endpoint, load.Port)
		}
	}
	listen(servicePort, a.backends[bareWorker].endpoints)
	const firstPort = 10000 // the node's ephemeral ports begin at 32768
	for i := range a.services.size() {
		listen(firstPort+i, a.services.newEndpoints(endpointsPerService))
	}
	haproxy := node.Spawn(t, "haproxy", "haproxy", "-db", "-f", a.lab.WriteFile(t, "haproxy.cfg", config.String()))
	t.Cleanup(func() { haproxy.Kill(t) })
}
