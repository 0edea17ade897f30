package inspect

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/dataplane/nftables"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// Flow is a conntrack entry.
type Flow struct {
	Protocol model.Protocol `json:"protocol"`
	Client   netip.AddrPort `json:"client"`
	// To is the destination that its packets came with.
	To      netip.AddrPort     `json:"to"`
	Pod     netip.AddrPort     `json:"pod"`
	State   conntrack.TCPState `json:"state,omitempty"`
	Replied bool               `json:"replied,omitempty"`
	// Carried says that the client's TCP packets have passed this entry, which is thus no unused copy.
	Carried bool `json:"carried,omitempty"`
	// Age is zero for an entry that the kernel made without a timestamp.
	Age time.Duration `json:"age,omitempty"`
	// Edge is where an arrival's replies go.
	Edge model.EdgeID `json:"edge,omitempty"`
}

// Compare orders flows by client, so that the first flows of all nodes are the same ones.
func (f Flow) Compare(other Flow) int {
	return cmp.Or(f.Client.Compare(other.Client), cmp.Compare(f.Protocol, other.Protocol), f.To.Compare(other.To))
}

// Handshakes has the ages of an endpoint's newest TCP connection that was answered, and of the newest that was not. Zero is none.
type Handshakes struct {
	Answered   time.Duration `json:"answered,omitempty"`
	Unanswered time.Duration `json:"unanswered,omitempty"`
}

// Merge keeps the newest of each.
func (h Handshakes) Merge(other Handshakes) Handshakes {
	newest := func(a, b time.Duration) time.Duration { return cmp.Or(min(a, b), a, b) }
	return Handshakes{newest(h.Answered, other.Answered), newest(h.Unanswered, other.Unanswered)}
}

// handshakeTime is how long a SYN may go unanswered before that means something.
const handshakeTime = 500 * time.Millisecond

// Flows reads the conntrack table once, and keeps no more than twice the limit.
func Flows(ctx context.Context, q Question) (Answer, error) {
	conn, err := conntrack.Open()
	if err != nil {
		return Answer{}, err
	}
	defer conn.Close()
	list := newFlowList(q)
	if err := conn.Dump(conntrack.Filter{}, func(e *conntrack.Entry) { list.add(e) }); err != nil {
		return Answer{}, err
	}
	answer := list.answer()
	direct := slices.DeleteFunc(slices.Clone(q.Frontends), func(f *plan.Frontend) bool { return f.ECMP == nil || f.Stateless })
	if len(direct) > 0 {
		if answer.Pinned, err = nftables.LearnedPins(direct); err == nil {
			answer.Seen, err = seenFlows(ctx, q, direct)
		}
	}
	return answer, err
}

// seenFlows stands in for the entries that an edge lacks in mode Direct.
func seenFlows(ctx context.Context, q Question, direct []*plan.Frontend) (keys [][]byte, err error) {
	seen := map[conntrack.Tuple]bool{}
	err = sample(ctx, q.FastPath, direct, func(p packet, _ float64) {
		if !seen[p.Tuple] && q.admits(p.Source.Addr()) {
			seen[p.Tuple], keys = true, append(keys, nftables.PinKey(p.Protocol, p.Source, p.Destination))
		}
	})
	return keys, err
}

type flowList struct {
	Question
	frontends       destinations
	endpoints       map[netip.AddrPort]bool
	flows, arrivals firstFlows
	total           int
	handshakes      map[netip.Addr]Handshakes
}

func newFlowList(q Question) *flowList {
	l := &flowList{
		Question: q, frontends: destinationsOf(q.Frontends), endpoints: map[netip.AddrPort]bool{}, handshakes: map[netip.Addr]Handshakes{},
		flows: firstFlows{limit: q.Limit}, arrivals: firstFlows{limit: q.Limit},
	}
	for _, f := range q.Frontends {
		for _, endpoint := range f.Hosted {
			l.endpoints[endpoint] = true
		}
		for _, set := range f.EndpointSets() {
			for _, endpoint := range set.Endpoints {
				l.endpoints[endpoint.AddrPort] = true
			}
		}
	}
	return l
}

func (l *flowList) add(e *conntrack.Entry) {
	// An entry whose window the fast path has left behind cannot verify a reset, and only has the mark of one.
	closed := e.Original.Protocol == model.TCP && e.State >= conntrack.LastAck && e.State <= conntrack.Closed || e.Mark&l.Marks.All() == l.Marks.Reset()
	if !l.admits(e.Original.Source.Addr()) {
		return
	}
	to, mark := e.Original.Destination, e.Mark&l.Marks.All()
	flow := Flow{Protocol: e.Original.Protocol, Client: e.Original.Source, To: to, Pod: e.Reply.Source, State: e.State, Replied: e.Status&conntrack.SeenReply != 0}
	flow.Carried = e.Flags[0]&(conntrack.SentACK|conntrack.WindowScale) != 0
	if f := l.frontends.find(flow.Protocol, to); f != nil {
		if !l.fromOutside(f, mark) {
			return
		}
		if !e.Start.IsZero() {
			flow.Age = max(1, time.Since(e.Start))
		}
		l.noteHandshake(flow)
		if !closed {
			l.total++
			l.flows.add(flow)
		} else if l.Clients != nil {
			l.arrivals.add(flow) // a probe leaves a closed entry
		}
	} else if l.endpoints[to] || l.endpoints[netip.AddrPortFrom(to.Addr(), 0)] {
		// Replication's secondary entries name edge 1 until a packet comes.
		if flow.Edge = l.Marks.EdgeOf(mark); flow.Edge == 1 && e.ReplyZone != 0 && !flow.Carried {
			flow.Edge = 0
		}
		if flow.Edge != 0 && !closed || l.Clients != nil {
			l.arrivals.add(flow)
		}
	}
}

// fromOutside leaves out the flows that pods and nodes begin, which cross no edge.
func (l *flowList) fromOutside(f *plan.Frontend, mark uint32) bool {
	switch l.Mode {
	case model.ModeDirect:
		return mark == l.Marks.Keep()
	case model.ModeMasquerade:
		return f.Announced && mark == l.Marks.Masquerade
	}
	return mark == l.Marks.Steer() || mark == l.Marks.Reset()
}

func (l *flowList) noteHandshake(flow Flow) {
	var h Handshakes
	switch {
	case flow.Protocol != model.TCP:
		return
	case flow.Replied:
		h.Answered = flow.Age
	case flow.State == conntrack.SynSent && flow.Age > handshakeTime:
		h.Unanswered = flow.Age
	}
	l.handshakes[flow.Pod.Addr()] = l.handshakes[flow.Pod.Addr()].Merge(h)
}

func (l *flowList) answer() Answer {
	return Answer{Flows: l.flows.sorted(), Total: l.total, Arrivals: l.arrivals.sorted(), Handshakes: l.handshakes}
}

// firstFlows keeps the first flows, in sorted order, of any number.
type firstFlows struct {
	limit int
	flows []Flow
	// full says that the first limit flows are sorted, and that no later one can count.
	full bool
}

func (f *firstFlows) add(flow Flow) {
	if f.full && flow.Compare(f.flows[f.limit-1]) >= 0 {
		return
	}
	if f.flows = append(f.flows, flow); len(f.flows) >= 2*f.limit {
		f.sorted()
	}
}

func (f *firstFlows) sorted() []Flow {
	slices.SortFunc(f.flows, Flow.Compare)
	f.flows = slices.CompactFunc(f.flows, func(a, b Flow) bool { return a.Compare(b) == 0 }) // a dump may repeat an entry
	f.flows, f.full = f.flows[:min(len(f.flows), f.limit)], len(f.flows) >= f.limit
	return f.flows
}
