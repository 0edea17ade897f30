package replica

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
	"github.com/edgelb/edgelb/edge/replica/transport"
)

var (
	simSeeds = flag.Int("sim.seeds", 20, "how many seeds each simulation runs")
	simSeed  = flag.Int("sim.seed", 0, "run and trace this seed only")
)

// TestSimulation runs three edges and two workers. No edge may ever lose a live flow's copy, each
// must have it once the network is calm, and none may keep a dead flow's.
func TestSimulation(t *testing.T) {
	for name, options := range map[string]simOptions{
		"faults":                           {cuts: true, restarts: true},
		"reused ports":                     {cuts: true, reuse: true},
		"old workers":                      {old: []int{3, 4}, reuse: true},
		"an old edge":                      {old: []int{1}, reuse: true},
		"an old edge with a pod":           {old: []int{0}},
		"faults while old nodes are about": {cuts: true, restarts: true, old: []int{0, 3}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := 1; seed <= *simSeeds || seed <= *simSeed; seed++ {
				if *simSeed != 0 && seed != *simSeed {
					continue
				}
				if failure := simulate(t, seed, options); failure != "" {
					t.Errorf("-sim.seed %d: %s", seed, failure)
				}
			}
		})
	}
}

// The control runs: the checks must notice a machine that is broken.
func TestSimulationNoticesHarm(t *testing.T) {
	t.Parallel()
	for want, harm := range map[string]func(*transport.Message){
		"keeps": func(m *transport.Message) { // it never hears of an end
			if m.Kind == transport.Dead {
				m.Kind = transport.Unpin
			}
		},
		"lost": func(m *transport.Message) { // its leases run out
			m.Lease = min(m.Lease, time.Minute)
		},
	} {
		if failure := simulate(t, 1, simOptions{cuts: true, restarts: true, harm: harm}); !strings.Contains(failure, want) {
			t.Errorf("got %q, want a failure that says %q", failure, want)
		}
	}
}

type simOptions struct {
	// No scene has restarts with reuse: an agent that starts cannot tell two connections on one tuple apart.
	cuts, restarts, reuse bool
	// old nodes act as the first release: they neither ask, judge nor hear verdicts.
	old  []int
	harm func(*transport.Message)
}

type sim struct {
	simOptions
	t       *testing.T
	random  *rand.Rand
	now     time.Duration
	nodes   []*simNode
	links   []*simLink
	conns   []*simConn
	failure string
}

type simNode struct {
	name   model.NodeName
	pod    netip.AddrPort
	edge   bool
	old    bool
	kernel simKernel
	// state is nil while the agent is down.
	state             *State
	startAt, nextScan time.Duration
}

// simLink is a session from the first node to the second. Each direction keeps its order, as TCP does.
type simLink struct {
	ends     [2]*simNode
	up       bool
	cutUntil time.Duration
	queues   [2][]transport.Message
}

type simConn struct {
	key       conntrack.Tuple
	pod       *simNode
	via       *simNode
	podPort   uint16
	packets   int
	lastSpoke time.Duration
	// ended is how, or empty while it lives.
	ended string
	// reuses says that an edge may still hold the last connection on its tuple, and not this one.
	reuses bool
	copied map[*simNode]bool
}

func newSim(t *testing.T, seed int, options simOptions) *sim {
	s := &sim{simOptions: options, t: t, random: rand.New(rand.NewPCG(uint64(seed), 0))}
	for i, name := range []model.NodeName{"edge1", "edge2", "edge3", "worker1", "worker2"} {
		pod := netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 244, byte(i), 1}), 8080)
		s.nodes = append(s.nodes, &simNode{name: name, pod: pod, edge: i < 3, old: slices.Contains(options.old, i), kernel: simKernel{now: &s.now}})
	}
	for _, from := range s.nodes {
		for _, to := range s.nodes[:3] {
			if from != to {
				s.links = append(s.links, &simLink{ends: [2]*simNode{from, to}})
			}
		}
	}
	return s
}

func simulate(t *testing.T, seed int, options simOptions) string {
	s := newSim(t, seed, options)
	for range 3 {
		s.run(20*time.Second, tickInterval, true)
		s.run(25*time.Second, tickInterval, false)
		s.checkCalm("closed")
	}
	s.run(12*time.Minute, 5*time.Second, false)
	s.checkCalm("closed", "reset", "silent")
	for _, n := range s.nodes {
		if n.old {
			s.stop(n, time.Second)
			n.old = false
		}
	}
	s.run(6*time.Minute, 5*time.Second, false)
	s.checkCalm("closed", "reset", "silent")
	s.run(2*simIdleTimeout, 15*time.Second, false)
	s.checkCalm("closed", "reset", "silent", "vanished")
	return s.failure
}

func (s *sim) trace(format string, args ...any) {
	if *simSeed != 0 && s.failure == "" {
		s.t.Logf("%v: %s", s.now, fmt.Sprintf(format, args...))
	}
}

func (s *sim) fail(c *simConn, n *simNode, what string) {
	if s.failure == "" {
		s.failure = fmt.Sprintf("at %v, %s %s the %s flow from %s to the pod on %s, which last spoke at %v %s",
			s.now, n.name, what, c.key.Protocol, c.key.Source, c.pod.name, c.lastSpoke, c.ended)
	}
}

func (s *sim) chance(oneIn int) bool { return s.random.IntN(oneIn) == 0 }

func (s *sim) run(length, step time.Duration, busy bool) {
	for end := s.now + length; s.now < end && s.failure == ""; {
		s.now += step
		if busy {
			s.stir()
		}
		for _, c := range s.conns {
			// TCP idles for most of its timeout.
			pause := simIdleTimeout * 3 / 4
			if c.key.Protocol == model.UDP {
				pause = 20 * time.Second
			}
			if c.ended == "" && (s.now-c.lastSpoke >= pause || busy && s.chance(20)) {
				s.send(c, data, data)
			}
		}
		for _, n := range s.nodes {
			s.work(n)
		}
		// Sessions are served in any order, and while the network is busy some wait.
		s.random.Shuffle(len(s.links), func(i, j int) { s.links[i], s.links[j] = s.links[j], s.links[i] })
		for range 4 {
			for _, link := range s.links {
				if !busy || s.chance(4) {
					s.serve(link)
				}
			}
		}
		for _, c := range s.conns {
			for _, edge := range s.nodes[:3] {
				if c.ended != "" {
					break
				} else if has := s.holds(edge, c); c.copied[edge] && !has {
					s.fail(c, edge, "has lost")
				} else if has && !c.reuses {
					c.copied[edge] = true
				}
			}
		}
	}
}

// stir opens, moves and ends flows, and makes faults.
func (s *sim) stir() {
	if s.chance(3) {
		s.open()
	}
	for _, c := range s.conns {
		switch to := s.nodes[s.random.IntN(3)]; {
		case c.ended != "":
		case s.chance(20) && c.copied[to]:
			c.via = to
			s.trace("%s moves to %s", c.key.Source, to.name)
			s.send(c, data, data)
		case s.chance(80):
			s.end(c)
		}
	}
	if !s.cuts {
		return
	}
	length := time.Duration(s.random.Int64N(int64(15 * time.Second)))
	switch node, link := s.nodes[s.random.IntN(len(s.nodes))], s.links[s.random.IntN(len(s.links))]; s.random.IntN(40) {
	case 0:
		if s.restarts {
			s.stop(node, length)
		}
	case 1:
		for _, link := range s.links {
			if slices.Contains(link.ends[:], node) {
				s.cut(link, length)
			}
		}
	case 2, 3:
		s.cut(link, length)
	case 4, 5, 6, 7:
		s.cut(link, 0)
	}
}

func (s *sim) open() {
	c := &simConn{pod: s.nodes[[]int{0, 3, 4}[s.random.IntN(3)]], via: s.nodes[s.random.IntN(3)], copied: map[*simNode]bool{}}
	c.key = conntrack.Tuple{Protocol: model.TCP, Source: netip.AddrPortFrom(client, uint16(1000+len(s.conns))), Destination: service}
	if s.chance(4) {
		c.key.Protocol = model.UDP
	} else if last := slices.IndexFunc(s.conns, func(old *simConn) bool { return old.ended == "reset" }); s.reuse && last >= 0 && s.chance(2) {
		c.key, c.reuses, s.conns[last].ended = s.conns[last].key, true, "reused"
	}
	s.begin(c)
}

func (s *sim) begin(c *simConn) {
	s.conns = append(s.conns, c)
	e := c.via.kernel.begin(c.key, c.pod.pod, testMarks.Steer())
	c.pod = s.nodes[e.Reply.Source.Addr().As4()[2]] // an old copy decides
	if c.pod != c.via {
		e = c.pod.kernel.begin(e.Reply.Reverse(), c.pod.pod, testMarks.Return(1))
	}
	c.podPort = e.Reply.Destination.Port()
	s.trace("%s opens %s via %s to %s, which sees port %d", c.key.Source, c.key.Protocol, c.via.name, c.pod.name, c.podPort)
	if isSecondary(&e.Entry) {
		c.ended = "unseen" // no entry sees this handshake: a stated limit
		return
	}
	s.send(c, syn, synACK, data, data)
}

func (s *sim) end(c *simConn) {
	switch choice := s.random.IntN(5); {
	case c.key.Protocol == model.UDP:
		c.ended = "silent"
	case choice == 0:
		c.ended = "vanished"
	case choice < 3:
		s.send(c, rst)
		c.ended = "reset"
	default:
		s.send(c, fin, fin, data)
		c.ended = "closed"
	}
	s.trace("%s has %s", c.key.Source, c.ended)
}

// send passes packets from the client and the pod in turn.
func (s *sim) send(c *simConn, kinds ...packetKind) {
	c.lastSpoke = s.now
	for i, kind := range kinds {
		path := []*simEntry{c.via.kernel.find(c.key)}
		if path[0] != nil && c.pod != c.via {
			path = append(path, c.pod.kernel.find(path[0].Reply.Reverse()))
		}
		last := path[len(path)-1]
		if last == nil || last.Reply.Source != c.pod.pod || last.Reply.Destination.Port() != c.podPort || c.pod.kernel.find(last.Reply) == nil {
			s.fail(c, c.via, "has lost the way for")
			return
		}
		if i%2 == 1 && isSecondary(&last.Entry) {
			path = []*simEntry{c.pod.kernel.find(last.Reply)}
		}
		for _, e := range path {
			c.via.kernel.pass(e, i%2, kind, c.packets)
		}
		c.packets++
	}
}

// holds reports whether an edge could carry the flow.
func (s *sim) holds(edge *simNode, c *simConn) bool {
	e := edge.kernel.find(c.key)
	return e != nil && isOpen(&e.Entry) && e.Reply.Source == c.pod.pod && (edge != c.pod || e.Reply.Destination.Port() == c.podPort)
}

func (s *sim) checkCalm(over ...string) {
	// Ends that an edge missed are for the judge to clear, so those wait for its upgrade.
	upgrading := slices.ContainsFunc(s.nodes, func(n *simNode) bool { return n.old })
	for _, c := range s.conns {
		// A pod's edge has no third entry to judge by, so a reset that it missed waits for the lease, as does what it missed before its upgrade.
		missable := s.cuts && (upgrading || c.pod.edge && (c.ended == "reset" || c.reuses || slices.Contains(s.old, 0))) && !slices.Contains(over, "vanished")
		c.reuses = c.reuses && c.ended != ""
		for _, edge := range s.nodes[:3] {
			switch holds := s.holds(edge, c); {
			case c.ended == "" && !holds:
				s.fail(c, edge, "lacks")
			case holds && slices.Contains(over, c.ended) && !missable:
				s.fail(c, edge, "keeps")
			}
		}
		toPod := conntrack.Tuple{Protocol: c.key.Protocol, Source: c.key.Source, Destination: c.pod.pod}
		if e := c.pod.kernel.find(toPod); e != nil && isSecondary(&e.Entry) && c.pod.kernel.find(e.Reply) == nil && slices.Contains(over, c.ended) {
			s.fail(c, c.pod, "keeps the secondary entry of")
		}
	}
}

func (s *sim) stop(n *simNode, length time.Duration) {
	s.trace("%s stops for %v", n.name, length)
	n.state, n.startAt = nil, s.now+length
	for _, link := range s.links {
		if slices.Contains(link.ends[:], n) {
			s.cut(link, 0)
		}
	}
}

// cut loses what was on its way.
func (s *sim) cut(l *simLink, length time.Duration) {
	wasUp := l.up
	l.up, l.queues, l.cutUntil = false, [2][]transport.Message{}, max(l.cutUntil, s.now+length)
	for side, n := range l.ends {
		if wasUp && n.state != nil {
			s.step(n, Closed(l.from(side)))
		}
	}
}

func (l *simLink) from(side int) transport.Link {
	return transport.Link{Node: l.ends[1-side].name, Dialled: side == 0}
}

func (s *sim) serve(l *simLink) {
	if !l.up && s.now >= l.cutUntil && l.ends[0].state != nil && l.ends[1].state != nil && (l.ends[0].edge || !l.ends[0].old) {
		l.up = true
		s.step(l.ends[1], Opened(l.from(1)))
		s.step(l.ends[0], Opened(l.from(0)))
	}
	for side, n := range l.ends {
		if messages := l.queues[side]; len(messages) > 0 {
			l.queues[side] = nil
			s.step(n, Received{l.from(side), messages})
		}
	}
}

func (s *sim) work(n *simNode) {
	adopt := n.state == nil && s.now >= n.startAt
	if adopt {
		desired := Desired{Edge: n.edge, Plan: testPlan{nodeOf: func(pod netip.Addr) model.NodeName { return s.nodes[pod.As4()[2]].name }, hosts: !n.old}}
		for _, edge := range s.nodes[:3] {
			if edge != n {
				desired.Edges = append(desired.Edges, plan.RemoteNode{Name: edge.name})
			}
		}
		n.state = NewState(s.clock(), n.name, testMarks)
		s.step(n, Configured{desired, true})
	} else if n.state == nil {
		return
	}
	if adopt || s.now >= n.nextScan {
		n.nextScan = s.now + minScan
		events := []Event{ScanStarted{adopt, simIdleTimeout}}
		for _, e := range n.kernel.all() {
			if adopt || hasSteerMark(&e.Entry, testMarks) && !s.chance(50) { // a dump can skip an entry
				events = append(events, Listed{n.kernel.view(e)})
			}
		}
		s.step(n, append(events, ScanEnded{})...)
	}
	s.step(n, Tick{})
}

func (s *sim) clock() time.Time { return time.Unix(1e9, 0).Add(s.now) }

// step applies events and does the actions, as a Replicator does.
func (s *sim) step(n *simNode, events ...Event) {
	var reads []*Read
	for len(events) > 0 || len(reads) > 0 {
		if len(events) == 0 {
			found := &Found{Read: reads[0]}
			for i, tuple := range reads[0].Tuples() {
				found.Entries[i] = n.kernel.view(n.kernel.find(tuple))
			}
			events, reads = append(events, found), reads[1:]
		}
		first, actions := len(reads), n.state.Step(s.clock(), events[0])
		events = events[1:]
		for _, action := range actions {
			switch a := action.(type) {
			case *Read:
				reads = append(reads, a)
			case Create:
				s.trace("%s creates %s, replies to %s, zone %d, state %d, for %v", n.name, a.Original.Source, a.Reply.Destination, a.ReplyZone, a.State, a.Timeout)
				if n.kernel.create(*a.Entry) == nil {
					events = append(events, Refused(a))
				}
			case Update:
				s.trace("%s updates %s: %v", n.name, a.Source, a.Update)
				n.kernel.update(a)
			case Delete:
				s.trace("%s deletes %s, zone %d", n.name, a.Original.Source, a.ReplyZone)
				n.kernel.delete(a.ID)
			case Send:
				s.transmit(n, a)
			}
		}
		// Maps have no order, and a seed must give one run.
		slices.SortStableFunc(reads[first:], func(a, b *Read) int { return compareTuples(a.Key, b.Key) })
	}
}

func (s *sim) transmit(from *simNode, send Send) {
	var batch transport.Batch
	if _, err := batch.Parse(send.Data); err != nil {
		s.t.Fatal(err)
	}
	slices.SortStableFunc(batch.Messages, func(a, b transport.Message) int { return compareTuples(a.Key, b.Key) })
	for _, l := range s.links {
		side := slices.Index(l.ends[:], from)
		if side < 0 || l.from(side) != send.To {
			continue
		}
		for _, m := range batch.Messages {
			if s.harm != nil {
				s.harm(&m)
			}
			if !l.ends[0].old && !l.ends[1].old || side == 0 && m.Kind <= transport.Gone {
				s.trace("%s to %v: kind %d, %s to %s, generation %d, lease %v, flags %05b", from.name, send.To, m.Kind, m.Key.Source, m.Pod, m.Generation%1e6, m.Lease, m.Flags)
				l.queues[1-side] = append(l.queues[1-side], m)
			}
		}
		if len(l.queues[1-side]) > 5000 {
			s.t.Fatalf("at %v, messages multiply: the last is %+v", s.now, batch.Messages[0])
		}
	}
}
