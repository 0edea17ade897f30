// Package fastpath keeps eBPF programs on an edge's uplinks, which forward open flows past the rules.
//
// The rules stay the one truth. The programs follow conntrack's entries and copies of the rules' pins,
// and hand all else to the stack. So a node without them is slower, but does the same.
package fastpath

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/cadence"
	"github.com/edgelb/edgelb/edge/dataplane/routing"
	"github.com/edgelb/edgelb/edge/fastpath/bpf"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

const (
	surveyEvery = 3 * time.Second
	// An attempt may reset a link, or read all of the kernel's BTF.
	maxRetryWait = 5 * time.Minute
)

// Config is what a Path keeps for life.
type Config struct {
	Settings
	Log     *slog.Logger
	Sysctls routing.Sysctls
	Machine func() model.Machine
	// Replicates is true if replication is on.
	Replicates bool
	Lacks      model.KernelGaps
	// Changed is called when Status or Tried changes. It must not block.
	Changed func()
}

// Path is safe for concurrent use.
type Path struct {
	Config
	loop   *cadence.Loop
	loaded atomic.Pointer[bpf.Loaded]
	status atomic.Pointer[Status]

	// planned guards host, which is nil before the first rules, and services.
	planned   sync.Mutex
	host      *plan.Host
	services  services
	hasDirect atomic.Bool
	surveyDue atomic.Bool
	tried     atomic.Bool

	nodes   mirror[bpf.NodeKey, bpf.Node]
	pods    mirror[bpf.PodPrefix, bpf.MAC]
	uplinks mirror[uint32, bpf.Uplink]
	sampled mirror[bpf.Address, uint8]
	pins    pinCopies
	tapping sync.Mutex

	writing  sync.Mutex
	settings bpf.Settings

	// The rest is the loop's.
	attacher attacher
	// attached is nil while it is not known which devices have programs.
	attached          map[int]hooks
	share             share
	lacksIPsec        bool
	surveyAt, retryAt time.Time
	retryWait         time.Duration
}

// New changes nothing.
func New(config Config) (*Path, error) {
	kernel, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open a routing socket: %w", err)
	}
	p := &Path{Config: config, loop: cadence.NewLoop(), attacher: attacher{kernel: kernel, store: bpf.Store(config.Root), ids: map[*ebpf.Program]uint32{}}}
	p.services.pinned, p.services.removed = p.rulesPin, p.forgetCounters
	p.status.Store(&Status{Hook: Off})
	if p.Mode != Off {
		if loaded, err := bpf.Store(p.Root).Open(); err == nil && fitsRoutes(loaded) == nil { // or else the first step tries again, and says why it fails
			p.loaded.Store(loaded)
		}
	}
	return p, nil
}

// Run leaves the programs forwarding.
func (p *Path) Run(ctx context.Context) {
	p.loop.Run(ctx, p.step)
	p.attacher.kernel.Close()
}

// Status never waits.
func (p *Path) Status() *Status { return p.status.Load() }

// Chooses reports whether Direct routes should have the Chooser. At a restart it expects that they will, so that they keep it.
func (p *Path) Chooses() bool {
	status := p.Status()
	return status.Reason == Attached || status.Reason == "" && p.loaded.Load() != nil
}

// Tried reports whether the Path has acted on the node being an edge. Until then Chooses may be about to change, and the maps be empty.
func (p *Path) Tried() bool { return p.tried.Load() }

// Chooser implements routing.FastPath.
func (p *Path) Chooser() (routing.Program, error) { return chooserOf(p.loaded.Load()) }

func (p *Path) surveyNow() {
	p.surveyDue.Store(true)
	p.loop.Wake()
}

func (p *Path) step(_ context.Context, now time.Time, _ bool) time.Duration {
	p.planned.Lock()
	host := p.host
	p.planned.Unlock()
	if host == nil {
		return 0
	}
	status := *p.Status()
	asked := p.surveyDue.Swap(false)
	switch {
	case p.Mode == Off:
		status = Status{Hook: Off, Reason: Disabled}
	case !host.Tunnel.OnEdge():
		status = Status{Hook: Off, Reason: NotAnEdge}
	case !asked && (now.Before(p.surveyAt) || now.Before(p.retryAt)):
	case p.loaded.Load() == nil && now.Before(p.retryAt):
	default:
		devices, err := p.attach(host)
		p.surveyAt = now.Add(surveyEvery - cadence.Tick/2)
		if !isPassing(err) {
			status = p.outcome(devices, err, now)
		}
	}
	if status.Reason == Attached {
		if err := p.tend(now); err != nil {
			status = p.outcome(nil, err, now)
		} else {
			status.Percent = p.share.percent
		}
	}
	if status.Reason != Attached && status.Reason != "" {
		p.detach()
	}
	p.publish(status)
	if edge := host.Tunnel.OnEdge(); p.tried.Swap(edge) != edge {
		p.Changed()
	}
	return 0
}

// isPassing reports whether a device was changing. The programs then stay as they are until the next survey.
func isPassing(err error) bool {
	return errors.Is(err, errWaiting) || errors.Is(err, netlink.ErrDumpInterrupted) || errors.Is(err, unix.ENODEV)
}

func (p *Path) outcome(devices []string, err error, now time.Time) Status {
	if err == nil {
		p.retryWait, p.retryAt = 0, time.Time{}
		if p.Mode == XDP {
			return Status{Hook: XDP, Reason: Attached, Devices: devices}
		}
		return Status{Hook: TC, Reason: Attached, Devices: devices}
	}
	p.retryWait = min(max(2*p.retryWait, surveyEvery), maxRetryWait)
	if p.retryAt = now.Add(p.retryWait); p.loaded.Load() == nil {
		p.retryAt = now.Add(maxRetryWait)
	}
	if p.Mode == Auto {
		return Status{Hook: Off, Reason: Unsupported, Err: err}
	}
	return Status{Hook: Off, Reason: Failed, Err: fmt.Errorf("--fast-path=%s: %w", p.Mode, err)}
}

func (p *Path) publish(status Status) {
	old := p.Status()
	if reflect.DeepEqual(&status, old) {
		return
	}
	switch {
	case status.Reason == Failed:
		p.Log.Error("the fast path is off; the rules forward all packets", "error", status.Err)
	case status.Reason == Unsupported:
		p.Log.Warn("the fast path is off; the rules forward all packets", "cause", status.Err)
	case status.Reason == Attached && !slices.Equal(status.Devices, old.Devices):
		p.Log.Info("the fast path is on", "hook", status.Hook, "devices", status.Devices)
	}
	p.status.Store(&status)
	p.Changed()
}

// attach fills the maps first, so a new program takes over from an old one without a gap.
func (p *Path) attach(host *plan.Host) (devices []string, err error) {
	loaded := p.loaded.Load()
	if loaded == nil {
		store := bpf.Store(p.Root)
		loaded, err = load(store)
		go debug.FreeOSMemory() // the kernel's BTF is large
		if err != nil {
			return nil, err
		}
		if p.loaded.Store(loaded); !store.Usable() {
			p.Log.Warn("the fast path's counters will restart with the agent", "cause", notAStore(store))
		}
	}
	l, err := p.survey(host, loaded)
	if err != nil {
		return nil, err
	}
	p.uplinks.replace(l.uplinks)
	if err := p.bind(loaded); err != nil {
		return nil, err
	}
	if err := p.editSettings(func(s *bpf.Settings) { l.settings.Sampling = s.Sampling; *s = l.settings }); err != nil {
		return nil, err
	}
	before := p.attached
	p.attached, p.attacher.note = nil, loaded.EdgelbLearn
	for index, wanted := range l.hooks {
		if err := p.attacher.sync(l.devices[index], wanted); err != nil {
			return nil, err
		}
	}
	if !maps.EqualFunc(before, l.hooks, maps.Equal) {
		if err := p.attacher.detachOthers(l.hooks); err != nil {
			return nil, err
		}
	}
	p.attached = l.hooks
	return l.names, nil
}

func (p *Path) bind(loaded *bpf.Loaded) (err error) {
	p.planned.Lock()
	defer p.planned.Unlock()
	if len(p.attached) == 0 {
		err = p.pruneCounters(loaded)
	}
	s, again := &p.services, p.surveyNow
	return errors.Join(err,
		p.uplinks.bind(loaded.Uplinks, again), p.nodes.bind(loaded.Nodes, again), p.pods.bind(loaded.Pods, again), p.sampled.bind(loaded.Sampled, again),
		s.denied.bind(loaded.Denied, again), s.nextHops.pages.bind(loaded.NextHops, again), s.portRanges.bind(loaded.PortRanges, again),
		s.frontends.bind(loaded.Frontends, again), s.addressBits.bind(loaded.AddressBits, again))
}

func (p *Path) editSettings(edit func(*bpf.Settings)) error {
	p.writing.Lock()
	defer p.writing.Unlock()
	edit(&p.settings)
	return p.loaded.Load().Settings.Put(uint32(0), &p.settings)
}

// tend does what the running programs need each second.
func (p *Path) tend(now time.Time) error {
	loaded := p.loaded.Load()
	counts, err := sumCPUs(loaded)
	if err != nil {
		return err
	}
	p.share.update(counts, now)
	if err := makeLiberal(loaded.StrictFlows); err != nil {
		p.Log.Warn("some TCP flows stay on the rules", "error", err)
	}
	return p.pins.fit(loaded.Pins, p.hasDirect.Load(), counts.PinsMade, now)
}

// detach leaves all packets to the rules.
func (p *Path) detach() {
	if p.attached != nil && len(p.attached) == 0 {
		return
	}
	err := p.attacher.detachOthers(nil)
	if loaded := p.loaded.Load(); loaded != nil {
		err = errors.Join(err, p.pins.fit(loaded.Pins, false, 0, time.Time{}))
	}
	if p.Mode == Off {
		err = errors.Join(err, bpf.Store(p.Root).Clear())
	}
	if p.attached = map[int]hooks{}; err != nil {
		p.attached = nil
		p.Log.Warn("could not remove the fast path; trying again", "error", err)
	}
}
