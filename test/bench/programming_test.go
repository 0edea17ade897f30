package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/edgelb/edgelb/test/bench/load"
	"github.com/edgelb/edgelb/test/bench/report"
)

const (
	// slowStart is the longest start that is repeated. A slower proxy is frozen between its turns instead.
	slowStart = 30 * time.Second
	// kubeIPTablesLimit is the most Services given to kube-proxy's iptables mode, whose start grows with their square.
	kubeIPTablesLimit = 5000
	startLimit        = 10 * time.Minute
	// probeTimeout is short because an address that is not served yet may drop packets.
	probeTimeout = 20 * time.Millisecond
)

func (a *arena) measureProgramming(t *testing.T) {
	a.services.serve(t)
	size, slow := a.services.size(), map[*proxy]bool{}
	for range a.repeats {
		for _, p := range a.proxies {
			if p.subject == report.KubeProxyIPTables && size > kubeIPTablesLimit {
				p.process.Kill(t)
				continue
			}
			taken := samples{}
			if slow[p] {
				p.thaw()
			} else {
				took, peak := a.start(t, p, a.services.all)
				taken[report.Start], taken[report.PeakMemory], slow[p] = took.Seconds(), peak, took > slowStart
			}
			taken[report.Change] = milliseconds(a.medianChange(t, p, a.services.all, 1))
			taken[report.ConnectTime] = microseconds(a.medianHandshake(t, p))
			taken[report.Memory], taken[report.PrivateMemory] = residentMiB(p.process.PID()), privateMiB(p.process.PID())
			a.record(t, p.subject, size, taken)
			if slow[p] {
				p.freeze()
			} else {
				p.process.Kill(t)
			}
		}
	}
}

// measureWideService replaces a whole slice at a time. A probe would need
// thousands of connections to come upon one new endpoint among thousands.
func (a *arena) measureWideService(t *testing.T) {
	a.services.serve(t)
	wide := []*service{a.services.newService("wide", a.wideEndpoints)}
	check(t, wide[0].create(t.Context(), a.lab))
	for range a.repeats {
		for _, p := range a.proxies {
			took, _ := a.start(t, p, wide)
			change := a.timeChange(t, p, wide[0], endpointsPerSlice)
			a.record(t, p.subject, a.wideEndpoints, samples{report.WideStart: took.Seconds(), report.WideChange: milliseconds(change)})
			p.process.Kill(t)
		}
	}
	wide[0].remove(t, a.lab)
}

// start runs a proxy on a wiped node, and returns when each of the services has answered.
//
// The clock stops at the last answer that had to be waited for, so the check of
// the rest costs nothing. Its random order finds any that come late.
func (a *arena) start(t *testing.T, p *proxy, services []*service) (took time.Duration, peakMiB float64) {
	t.Helper()
	p.wipe(t)
	targets := shuffledAddresses(services)
	a.awaitCalm(t)
	start := time.Now()
	p.process.Start(t)
	peak := watchMemory(t, p.process)
	for i, target := range targets {
		for try := 0; ; try++ {
			_, err := load.Probe(p.client, target, probeTimeout)
			if err == nil {
				if try > 0 || i == 0 {
					took = time.Since(start)
				}
				break
			}
			if !p.process.Running() || time.Since(start) > startLimit {
				t.Fatalf("%s does not serve after %v: %v", p.subject, time.Since(start), err)
			}
			time.Sleep(probePause(start))
		}
	}
	p.size = a.services.size()
	return took, peak()
}

// probePause grows with the wait, which keeps the probes off the cores and the error near 1%.
func probePause(start time.Time) time.Duration {
	return max(500*time.Microsecond, time.Since(start)/100)
}

func shuffledAddresses(services []*service) (addresses []netip.AddrPort) {
	for _, i := range rand.Perm(len(services)) {
		addresses = append(addresses, services[i].clusterIP())
	}
	return addresses
}

// medianChange leaves out a first change, with which a thawed proxy catches up.
func (a *arena) medianChange(t *testing.T, p *proxy, services []*service, endpoints int) time.Duration {
	t.Helper()
	const enough, fewest = 3 * time.Second, 3
	var all []time.Duration
	for start := time.Now(); len(all) <= a.changes && (len(all) <= fewest || time.Since(start) < enough); {
		all = append(all, a.timeChange(t, p, services[rand.N(len(services))], endpoints))
	}
	return report.Quantile(all[1:], 0.5)
}

func (a *arena) timeChange(t *testing.T, p *proxy, s *service, endpoints int) time.Duration {
	t.Helper()
	a.awaitCalm(t)
	ctx, cancel := context.WithTimeout(t.Context(), startLimit)
	defer cancel()
	took, err := a.change(ctx, p, s, endpoints)
	check(t, err)
	return took
}

// change replaces endpoints, and returns the time from the start of the API request until a connection reaches a new one.
func (a *arena) change(ctx context.Context, p *proxy, s *service, count int) (time.Duration, error) {
	endpoints, target, burst := a.services.newEndpoints(count), s.clusterIP(), s.endpointCount()/count
	start := time.Now()
	if err := s.replace(ctx, a.lab, endpoints); err != nil {
		return 0, err
	}
	for ; ctx.Err() == nil; time.Sleep(probePause(start)) {
		for range burst {
			if seen, err := load.Probe(p.client, target, probeTimeout); err == nil && slices.Contains(endpoints, seen.Endpoint) {
				return time.Since(start), nil
			}
		}
	}
	return time.Since(start), fmt.Errorf("%s sent no connection to a new endpoint of %s: %w", p.subject, s.object.Name, ctx.Err())
}

func (a *arena) medianHandshake(t *testing.T, p *proxy) time.Duration {
	t.Helper()
	forgetFlows(t, p.client.Node)
	a.awaitCalm(t)
	all, err := load.Handshakes(p.client, shuffledAddresses(a.services.all), a.handshakes)
	check(t, err)
	return report.Quantile(all, 0.5)
}
