package bench

import (
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/test/bench/load"
	"github.com/edgelb/edgelb/test/bench/report"
	"github.com/edgelb/edgelb/test/lab"
)

const mostDenied = 10_000

// measureDenials times edits of deniedSourceRanges that name the client. One back end's edge and worker run at a time.
func measureDenials(t *testing.T, r *run) {
	a := newArena(t, r, edgelbNodes, nftablesWorker)
	m := &pathMaker{lab: a.lab}
	for _, backend := range []struct {
		subject      report.Subject
		edge, worker string
	}{{report.EdgelbNFTables, nftablesEdge, nftablesWorker}, {report.EdgelbIPTables, iptablesEdge, iptablesWorker}} {
		if !r.wants(backend.subject) {
			continue
		}
		p := m.throughEdge(t, backend.subject, "DNAT", native, backend.edge, a.backends[backend.worker])
		agents := []*lab.Process{p.entry.Agent, p.backend.Node.Agent}
		for _, agent := range agents {
			agent.Start(t)
		}
		p.await(t, a.lab.Client, lab.Patience)
		a.measureDenialsOn(t, p)
		for _, agent := range agents {
			agent.Stop(t)
		}
	}
}

func (a *arena) measureDenialsOn(t *testing.T, p path) {
	server, err := load.Serve(p.backend, load.Cores()[0])
	check(t, err)
	defer func() { check(t, server.Close()) }()
	var services v1alpha1.EdgeServiceList
	check(t, a.lab.Kube.List(t.Context(), &services))
	service := &services.Items[0]
	defer a.lab.Delete(t, "EdgeService", service.Name)

	// Each returns when its request began.
	onService := func(list ...v1alpha1.SourceRange) (start time.Time) {
		a.lab.Update(t, service.Name, service, func() { service.Spec.DeniedSourceRanges, start = list, time.Now() })
		return start
	}
	onPool := func(list ...v1alpha1.SourceRange) (start time.Time) {
		var pool v1alpha1.EdgePool
		a.lab.Update(t, service.Status.Addresses[0].Pool, &pool, func() { pool.Spec.DeniedSourceRanges, start = list, time.Now() })
		return start
	}
	client := v1alpha1.SourceRange(a.lab.Client.V4.String())
	for range a.repeats {
		others := scatteredSources(mostDenied - 1)
		all, taken := append(slices.Clone(others), client), samples{}

		taken[report.DeniedByService], _ = a.timeDenial(t, p, func() time.Time { return onService(client) })
		onService()
		taken[report.DeniedByPool], taken[report.DenialRequest] = a.timeDenial(t, p, func() time.Time { return onPool(all...) })
		onPool(others...)
		taken[report.DeniedByOneMore], _ = a.timeDenial(t, p, func() time.Time { return onPool(all...) })
		onPool(others...)
		fresh := append(scatteredSources(mostDenied-1), client)
		taken[report.DeniedByNewList], _ = a.timeDenial(t, p, func() time.Time { return onPool(fresh...) })
		onPool()
		a.record(t, p.subject, mostDenied, taken)
	}
}

// scatteredSources are like a block list: single addresses, which do not merge, outside the lab's ranges.
func scatteredSources(count int) (sources []v1alpha1.SourceRange) {
	for range count {
		address := [4]byte(binary.BigEndian.AppendUint32(nil, 11<<24+rand.Uint32N(88<<24)))
		sources = append(sources, v1alpha1.SourceRange(netip.PrefixFrom(netip.AddrFrom4(address), 32).String()))
	}
	return sources
}

// timeDenial returns the milliseconds from the start of the request to the first probe after the last that was answered, and to the request's end.
func (a *arena) timeDenial(t *testing.T, p path, write func() time.Time) (dropped, written float64) {
	t.Helper()
	// A busy machine loses single probes, so only a long silence counts.
	const silence = 25 * probeTimeout
	probe := func() error {
		conn, err := a.lab.Client.Open(lab.Requests{To: p.targets[0], Timeout: probeTimeout})
		if err != nil {
			return err
		}
		return conn.Close()
	}
	lab.Eventually(t, "the client is served", probe)
	a.awaitCalm(t)
	start := write()
	end := time.Now()
	silentSince := end
	for time.Since(silentSince) < silence {
		if probe() == nil {
			time.Sleep(probePause(start))
			silentSince = time.Now()
		}
		if time.Since(start) > lab.Patience {
			t.Fatalf("%s still serves the denied client", p.subject)
		}
	}
	return milliseconds(silentSince.Sub(start)), milliseconds(end.Sub(start))
}
