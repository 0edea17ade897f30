package lab

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"net/netip"
	"slices"
	"syscall"
)

// A Reply is a pod's answer to one request, or the reason that none came.
type Reply struct {
	Pod    string     `json:"pod"`
	Client netip.Addr `json:"client"`
	// Port is the pod's port, unless that is PodPort.
	Port uint16 `json:"port,omitempty"`
	Err  error  `json:"-"`
}

// Refused reports whether a reset or an ICMP "port unreachable" came back.
func (r Reply) Refused() bool { return errors.Is(r.Err, syscall.ECONNREFUSED) }

// errNoRoute marks the answer of a router, which the socket reports just as it would the lack of a route on its own host.
var errNoRoute = errors.New("a router has no route")

// TimedOut reports whether nothing came back.
func (r Reply) TimedOut() bool {
	var failure net.Error
	return errors.As(r.Err, &failure) && failure.Timeout()
}

// Replies are the outcomes of some requests.
type Replies []Reply

// Failed returns the requests that no pod answered.
func (rs Replies) Failed() Replies {
	return slices.DeleteFunc(slices.Clone(rs), func(r Reply) bool { return r.Err == nil })
}

// Err is nil if there were requests and a pod answered each.
func (rs Replies) Err() error {
	if len(rs) == 0 {
		return errors.New("no request was made")
	}
	if failed := rs.Failed(); len(failed) > 0 {
		return fmt.Errorf("%d of %d requests failed, the first with: %w", len(failed), len(rs), failed[0].Err)
	}
	return nil
}

// ByPod counts the answers of each pod.
func (rs Replies) ByPod() map[string]int { return tally(rs, func(r Reply) string { return r.Pod }) }

// ByClient counts the answers by the source that the pod saw.
func (rs Replies) ByClient() map[netip.Addr]int {
	return tally(rs, func(r Reply) netip.Addr { return r.Client })
}

func tally[K comparable](rs Replies, key func(Reply) K) map[K]int {
	counts := map[K]int{}
	for _, r := range rs {
		if r.Err == nil {
			counts[key(r)]++
		}
	}
	return counts
}

// Reached is nil if every request was answered, by all of these pods and no other.
func (rs Replies) Reached(pods ...*Pod) error {
	if err := rs.Err(); err != nil {
		return err
	}
	counts := rs.ByPod()
	if len(counts) != len(pods) || slices.ContainsFunc(pods, func(pod *Pod) bool { return counts[pod.Name] == 0 }) {
		return fmt.Errorf("requests reached %v, want %v", counts, pods)
	}
	return nil
}

// AllAnswered fails the test unless a pod answered each request.
func (rs Replies) AllAnswered(t T) {
	t.Helper()
	must(t, rs.Err())
}

// NoneAnswered fails the test unless there were requests, and each timed out or was refused, by its
// destination or by a router. Any other error may mean that the request never left.
func (rs Replies) NoneAnswered(t T) {
	t.Helper()
	if len(rs) == 0 {
		t.Errorf("no request was made")
	} else if counts := rs.ByPod(); len(counts) > 0 {
		t.Errorf("requests reached %v, want no answer", counts)
	} else if i := slices.IndexFunc(rs, func(r Reply) bool { return !r.TimedOut() && !r.Refused() && !errors.Is(r.Err, errNoRoute) }); i >= 0 {
		t.Errorf("a request failed with %q, want a timeout or a refusal", rs[i].Err)
	}
}

// AllTimedOut fails the test unless there were requests, and nothing at all came back.
func (rs Replies) AllTimedOut(t T) {
	t.Helper()
	rs.NoneAnswered(t)
	if i := slices.IndexFunc(rs, func(r Reply) bool { return !r.TimedOut() }); i >= 0 {
		t.Errorf("a request got %+v, want silence", rs[i])
	}
}

// AllFrom fails the test unless each request was answered by a pod that saw this source.
func (rs Replies) AllFrom(t T, client netip.Addr) {
	t.Helper()
	rs.AllAnswered(t)
	if counts := rs.ByClient(); counts[client] != len(rs) {
		t.Errorf("pods saw the sources %v, want only %s", counts, client)
	}
}

// EvenAcross fails the test unless that many pods answered, in equal shares.
func (rs Replies) EvenAcross(t T, pods int) {
	t.Helper()
	rs.AllAnswered(t)
	weights := map[string]float64{}
	for pod := range rs.ByPod() {
		weights[pod] = 1
	}
	if len(weights) != pods {
		t.Fatalf("requests reached %v, want %d pods", rs.ByPod(), pods)
	}
	rs.InProportion(t, weights)
}

// InProportion fails the test unless the pods' shares follow the weights.
func (rs Replies) InProportion(t T, weights map[string]float64) {
	t.Helper()
	must(t, rs.Proportions(weights))
}

// Proportions is nil if each pod's count is one that chance explains, given its
// weight. A pod that is not named must have none.
func (rs Replies) Proportions(weights map[string]float64) error {
	if err := rs.Err(); err != nil {
		return err
	}
	counts, total := rs.ByPod(), 0.0
	for _, weight := range weights {
		total += weight
	}
	if total <= 0 {
		return fmt.Errorf("the weights %v give no pod a share", weights)
	}
	for _, pod := range slices.Concat(slices.Collect(maps.Keys(weights)), slices.Collect(maps.Keys(counts))) {
		if low, high := Bounds(len(rs), weights[pod]/total); counts[pod] < low || counts[pod] > high {
			return fmt.Errorf("%s answered %d of %d requests, want %d to %d; all pods: %v", pod, counts[pod], len(rs), low, high, counts)
		} else if low == 0 && high == len(rs) {
			return fmt.Errorf("%d requests are too few to judge the share of %s", len(rs), pod)
		}
	}
	return nil
}

// Bounds returns the range that the number of hits in n tries, each with
// probability p, leaves less than once in a million runs.
func Bounds(n int, p float64) (low, high int) {
	if p <= 0 || p >= 1 {
		return n * int(p), n * int(p)
	}
	logFactorial := func(k int) float64 {
		value, _ := math.Lgamma(float64(k + 1))
		return value
	}
	chance := func(k int) float64 {
		return math.Exp(logFactorial(n) - logFactorial(k) - logFactorial(n-k) + float64(k)*math.Log(p) + float64(n-k)*math.Log1p(-p))
	}
	const tail = 0.5e-6
	for sum := chance(0); sum < tail; sum += chance(low) {
		low++
	}
	high = n
	for sum := chance(n); sum < tail; sum += chance(high) {
		high--
	}
	return low, high
}
