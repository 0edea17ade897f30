package fastpath

import (
	"time"

	"github.com/edgelb/edgelb/edge/fastpath/bpf"
)

// Reason says why the programs run, or do not.
type Reason string

// The reasons, as in the API.
const (
	Attached    Reason = "Attached"
	Disabled    Reason = "Disabled"
	NotAnEdge   Reason = "NotAnEdge"
	Unsupported Reason = "Unsupported"
	Failed      Reason = "Failed"
)

// Status is never changed once returned.
type Status struct {
	// Hook is TC, XDP or Off.
	Hook Mode
	// Reason is empty until the agent has had a first look.
	Reason Reason
	// Err goes with Unsupported and Failed.
	Err     error
	Devices []string
	// Percent is nil until there has been traffic.
	Percent *int32
}

// Failure returns an error if the user has asked for a hook that the node does not have.
func (s Status) Failure() error {
	if s.Reason != Failed {
		return nil
	}
	return s.Err
}

// Packets counts what the programs have done with the services' packets.
type Packets struct {
	// Passed went on to the rules. Denied and Closed were dropped, for their source or their port.
	Forwarded, Passed, Denied, Closed uint64
}

// Packets returns false if no program is loaded.
func (p *Path) Packets() (Packets, bool) {
	loaded := p.loaded.Load()
	if loaded == nil {
		return Packets{}, false
	}
	sum, err := sumCPUs(loaded)
	return Packets{sum.Forwarded, sum.Passed, sum.Denied, sum.Closed}, err == nil
}

func sumCPUs(loaded *bpf.Loaded) (sum bpf.CPU, err error) {
	var cpus []bpf.CPU
	err = loaded.Cpus.Lookup(uint32(0), &cpus)
	for _, cpu := range cpus {
		sum.Forwarded, sum.Passed, sum.Denied, sum.Closed = sum.Forwarded+cpu.Forwarded, sum.Passed+cpu.Passed, sum.Denied+cpu.Denied, sum.Closed+cpu.Closed
		sum.PinsMade, sum.SamplesLost = sum.PinsMade+cpu.PinsMade, sum.SamplesLost+cpu.SamplesLost
	}
	return sum, err
}

// The share goes into the API, so it must change seldom.
const (
	sharePeriod  = time.Minute
	shareStep    = 5
	sharePackets = 100
)

// share is the percentage of packets that the programs did not leave to the rules.
type share struct {
	percent *int32
	// fast and all are the counts at the start of the period, which ends at due.
	fast, all uint64
	due       time.Time
}

func (s *share) update(counts bpf.CPU, now time.Time) {
	fast := counts.Forwarded + counts.Denied + counts.Closed
	all := fast + counts.Passed
	if now.Before(s.due) || all-s.all < sharePackets {
		return
	}
	percent := int32(100 * (fast - s.fast) / (all - s.all))
	if s.percent == nil || max(percent-*s.percent, *s.percent-percent) >= shareStep {
		s.percent = &percent
	}
	s.fast, s.all, s.due = fast, all, now.Add(sharePeriod)
}
