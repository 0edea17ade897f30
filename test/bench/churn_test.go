package bench

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/edgelb/edgelb/test/bench/report"
)

const (
	churnInterval = 10 * time.Millisecond
	// followEvery says which changes are followed with connections.
	followEvery = 20
	// churnGrace is how long after the last change a proxy may take to catch up.
	churnGrace = 15 * time.Second
)

func (a *arena) measureChurn(t *testing.T) {
	a.services.serve(t)
	for _, p := range a.proxies {
		if p.process.Running() && p.size == a.services.size() {
			p.thaw()
		} else {
			a.start(t, p, a.services.all)
		}
		a.timeChange(t, p, a.services.all[0], 1)
		a.awaitCalm(t)
		a.record(t, p.subject, a.services.size(), a.churnOnce(t, p))
		p.process.Kill(t)
	}
}

// churnOnce keeps its pace whatever the proxy does. A change that is given up on counts with the time that it was waited for.
func (a *arena) churnOnce(t *testing.T, p *proxy) samples {
	ctx, cancel := context.WithTimeout(t.Context(), a.churn+churnGrace)
	defer cancel()
	total := int(a.churn / churnInterval)
	// A followed Service is changed only once, so its new endpoint stays until it is seen.
	followed, others := a.services.all[:total/followEvery], a.services.all[total/followEvery:]
	busy := make([]sync.Mutex, len(others))
	delays, late := make([]time.Duration, len(followed)), make([]bool, len(followed))

	var writers, followers errgroup.Group
	start, cpuBefore := time.Now(), cpuTime(p.process)
	for i := range total {
		time.Sleep(time.Until(start.Add(time.Duration(i) * churnInterval)))
		if n := i / followEvery; i%followEvery == 0 {
			followers.Go(func() (err error) {
				delays[n], err = a.change(ctx, p, followed[n], 1)
				if late[n] = errors.Is(err, context.DeadlineExceeded); late[n] {
					return nil
				}
				return err
			})
			continue
		}
		writers.Go(func() error {
			n := i % len(others)
			busy[n].Lock()
			defer busy[n].Unlock()
			return others[n].replace(t.Context(), a.lab, a.services.newEndpoints(1))
		})
	}
	err := writers.Wait()
	elapsed, cpu := time.Since(start), cpuTime(p.process)-cpuBefore
	check(t, errors.Join(err, followers.Wait()))

	givenUp := len(slices.DeleteFunc(late, func(late bool) bool { return !late }))
	return samples{
		report.ChurnRate:   float64(total) / elapsed.Seconds(),
		report.ChurnMedian: milliseconds(report.Quantile(delays, 0.5)),
		report.ChurnTail:   milliseconds(report.Quantile(delays, 0.99)),
		report.ChurnLate:   100 * float64(givenUp) / float64(len(delays)),
		report.ChurnCPU:    percentOfCore(cpu, elapsed),
	}
}
