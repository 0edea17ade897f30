package bench

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/test/bench/load"
	"github.com/edgelb/edgelb/test/bench/report"
	"github.com/edgelb/edgelb/test/lab"
)

const (
	// sinkNode holds the endpoints, and runs no agent.
	sinkNode    = "worker1"
	changePause = 50 * time.Millisecond
)

// measureBudgets changes a small Service over and over, while each of the largest
// accepted objects is made, changed and deleted. One edge's agent runs at a time.
func measureBudgets(t *testing.T, r *run) {
	a := newArena(t, r, []string{nftablesEdge, iptablesEdge, sinkNode}, sinkNode)
	a.services.serve(t)
	small := a.services.newService("small", endpointsPerService)
	check(t, small.create(t.Context(), a.lab))

	for _, p := range []*proxy{a.agent(report.EdgelbNFTables, nftablesEdge), a.agent(report.EdgelbIPTables, iptablesEdge)} {
		for _, shape := range largest {
			if subject := report.Largest(shape.name, p.subject); r.wants(subject) && (p.subject == report.EdgelbNFTables || shape.onIPTables) {
				a.record(t, subject, r.budgetPercent, a.measureLargest(t, p, small, shape))
			}
		}
		p.wipe(t)
	}
	if p := a.agent(report.EdgelbNFTables, nftablesEdge); r.wants(report.OverBudget) {
		a.start(t, p, []*service{small})
		a.record(t, report.OverBudget, mostEndpoints+1, samples{report.Refused: a.timeRefusal(t).Seconds()})
	}
}

func (a *arena) measureLargest(t *testing.T, p *proxy, small *service, shape shape) samples {
	large := shape.build(a.services, a.budgetPercent, p.client.Node.Name)
	a.start(t, p, []*service{small})
	large.createBackend(t, a.lab)
	awaitEdge(t, a.lab, p.client.Node.Name)
	usual := a.changesAlone(t, p, small)
	a.awaitCalm(t)
	growth := watchGrowth(t, p.process)
	small.slowestRequest = 0

	var target netip.AddrPort
	answers := func() bool {
		_, err := load.Probe(p.client, target, probeTimeout)
		return err == nil
	}
	made, took := a.changesBeside(t, p, small, func() { target = large.create(t, a.lab) }, answers)
	changed, _ := a.changesBeside(t, p, small, func() { check(t, large.replace(t.Context(), a.lab, a.services.newEndpoints(1))) }, answers)
	deleted, _ := a.changesBeside(t, p, small, func() { large.delete(t, a.lab) }, func() bool { return !answers() })
	grown := growth()
	large.deleteBackend(t, a.lab)
	return samples{
		report.UsualChange: milliseconds(report.Quantile(usual, 0.5)), report.UsualSlowest: milliseconds(slices.Max(usual)),
		report.WhileApplied: milliseconds(report.Quantile(slices.Concat(made, changed, deleted), 0.5)),
		report.WhileMade:    milliseconds(slices.Max(made)), report.WhileChanged: milliseconds(slices.Max(changed)),
		report.WhileDeleted: milliseconds(slices.Max(deleted)), report.SlowestRequest: milliseconds(small.slowestRequest),
		report.Growth: grown, report.Applied: took.Seconds(),
	}
}

// awaitEdge keeps a change of role, which is written whole, out of the measurement.
func awaitEdge(t *testing.T, in *lab.Lab, node string) {
	lab.Eventually(t, node+" is an edge", func() error {
		var edge v1alpha1.EdgeNode
		if err := in.Kube.Get(t.Context(), client.ObjectKey{Name: node}, &edge); err != nil || edge.Spec.ID != 0 {
			return err
		}
		return errors.New("it has no id")
	})
}

// changesAlone is the control: changes at the same pace, with no large object in the making.
func (a *arena) changesAlone(t *testing.T, p *proxy, small *service) (times []time.Duration) {
	ctx, cancel := context.WithTimeout(t.Context(), startLimit)
	defer cancel()
	a.awaitCalm(t)
	for range 1 + 15*a.changes {
		took, err := a.change(ctx, p, small, 1)
		check(t, err)
		times = append(times, took)
		time.Sleep(changePause)
	}
	return times[1:]
}

// changesBeside returns the times of the small Service's changes while the agent was busy, and how long that was. They
// begin with the edit, and end when that is in force and the agent has rested between several in a row.
func (a *arena) changesBeside(t *testing.T, p *proxy, small *service, edit func(), inForce func() bool) (times []time.Duration, busy time.Duration) {
	const restsInARow = 5
	ctx, cancel := context.WithTimeout(t.Context(), startLimit)
	defer cancel()
	start := time.Now()
	var edited atomic.Bool
	var changing errgroup.Group
	changing.Go(func() error {
		for rests := 0; rests < restsInARow; {
			took, err := a.change(ctx, p, small, 1)
			if err != nil {
				return err
			}
			if times = append(times, took); rests == 0 {
				busy = time.Since(start)
			}
			before := cpuTime(p.process)
			time.Sleep(changePause)
			if rests++; !edited.Load() || cpuTime(p.process)-before > 2*clockTick || !inForce() {
				rests = 0
			}
		}
		return nil
	})
	edit()
	edited.Store(true)
	check(t, changing.Wait())
	return times[:len(times)-restsInARow+1], busy
}

var kernelMemory = regexp.MustCompile(`(?m)^(?:Slab|VmallocUsed|Percpu):\s+(\d+)`)

// watchGrowth samples the kernel's memory, which is the whole machine's, together with
// that of a process and its children, until the returned function is asked for the most growth.
func watchGrowth(t *testing.T, p *lab.Process) (peakMiB func() float64) {
	pid := p.PID()
	used := func() float64 {
		total := residentMiB(pid)
		for _, child := range family(pid)[1:] {
			// Until it has started its program, a child shows its parent's memory.
			if readProc(fmt.Sprintf("/proc/%d/comm", child)) != readProc(fmt.Sprintf("/proc/%d/comm", pid)) {
				total += residentMiB(child)
			}
		}
		for _, line := range kernelMemory.FindAllStringSubmatch(readProc("/proc/meminfo"), -1) {
			total += float64(sumFields(line[1], 0)) / 1024
		}
		return total
	}
	before := used()
	return watchPeak(t, func() float64 { return used() - before })
}

// timeRefusal runs from the start of the request that makes an EdgeService over its budget, until its status says so.
func (a *arena) timeRefusal(t *testing.T) time.Duration {
	large := newLarge(a.services, mostPorts, mostEndpoints+1, sinkNode).exposed()
	large.createBackend(t, a.lab)
	a.awaitCalm(t)
	start := time.Now()
	check(t, a.lab.Kube.Create(t.Context(), large.edge))
	for {
		found, _ := a.lab.Condition("EdgeService", large.edge.Name, v1alpha1.ConditionReady)
		if found.Status == metav1.ConditionFalse && found.Reason == string(model.ReasonOverBudget) {
			return time.Since(start)
		}
		if time.Since(start) > lab.Patience {
			t.Fatalf("the service was not refused: %+v", found)
		}
		time.Sleep(10 * time.Millisecond)
	}
}
