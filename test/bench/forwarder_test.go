package bench

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/test/bench/wire"
	"github.com/edgelb/edgelb/test/lab"
)

// A forwarder is a node of the rig, and what it should do with a client's packets.
type forwarder struct {
	*station
	// Flows go to the targets in turn.
	targets []netip.AddrPort
	out     wire.Link
	// endpoints are set if it translates the destination, and so also carries the replies.
	endpoints   []netip.AddrPort
	masquerades bool
}

// A crossing is one packet of each flow, before and after a node.
type crossing struct {
	*station
	in, out       wire.Link
	before, after []wire.Packet
}

func (c crossing) back() crossing {
	return crossing{c.station, c.out.Back(), c.in.Back(), mapped(c.after, wire.Packet.Reply), mapped(c.before, wire.Packet.Reply)}
}

func (c crossing) edited(edit func(wire.Packet) wire.Packet) crossing {
	c.before, c.after = mapped(c.before, edit), mapped(c.after, edit)
	return c
}

func (c crossing) frames() [][]byte { return mapped(c.before, c.in.Frame) }

func (c crossing) exchange() ([][]byte, error) {
	frames, err := c.injector.Exchange(c.frames(), rigTag)
	if err == nil && len(frames) != len(c.before) {
		err = fmt.Errorf("%d of %d packets came out of %s", len(frames), len(c.before), c.Name)
	}
	return frames, err
}

// verify sends the packets, and compares each that comes out, byte by byte.
func (c crossing) verify() error {
	frames, err := c.exchange()
	for i := 0; err == nil && i < len(frames); i++ {
		err = c.out.Check(frames[i], c.after[i])
	}
	return err
}

func mapped[From, To any](all []From, f func(From) To) []To {
	result := make([]To, len(all))
	for i, one := range all {
		result[i] = f(one)
	}
	return result
}

// The initial sequence numbers.
const clientISN, podISN = 1 << 20, 1 << 30

// begin sends the first packets of new flows, and learns their translations.
func (g *rig) begin(f forwarder, protocol model.Protocol, flows int) (crossing, error) {
	c := crossing{station: f.station, in: f.fromRouter, out: f.out}
	for i := range flows {
		c.before = append(c.before, wire.Packet{
			From: g.newClient(), To: f.targets[i%len(f.targets)], Protocol: protocol, Tag: rigTag,
			Bare: protocol == model.TCP, Flags: lab.SYN, Seq: clientISN,
		})
	}
	frames, err := c.exchange()
	if err != nil {
		return c, err
	}
	c.after = slices.Clone(c.before)
	for i, frame := range frames {
		from, to, err := f.out.Addresses(frame)
		if err != nil {
			return c, err
		}
		if f.masquerades {
			c.after[i].From = lab.At(f.V4, from.Port())
		}
		if f.endpoints != nil {
			if c.after[i].To = to; !slices.Contains(f.endpoints, to) {
				return c, fmt.Errorf("%s sent a packet for %s to %s", f.Name, c.before[i].To, to)
			}
		}
		if err := f.out.Check(frame, c.after[i]); err != nil {
			return c, err
		}
	}
	return c, nil
}

// awaitService waits until the node serves its targets.
func (g *rig) awaitService(t *testing.T, f forwarder) {
	t.Helper()
	lab.Eventually(t, f.Name+" forwards", func() error {
		_, err := g.begin(f, model.UDP, len(f.targets))
		return err
	})
}

// open makes flows that the node knows as established, playing both client and pod. It returns their data packets.
func (g *rig) open(t *testing.T, f forwarder, protocol model.Protocol, flows int) crossing {
	t.Helper()
	g.awaitService(t, f)
	first, err := g.begin(f, protocol, flows)
	check(t, err)
	if f.endpoints != nil {
		check(t, first.back().edited(func(p wire.Packet) wire.Packet {
			p.Flags, p.Seq, p.Ack = lab.SYN|lab.ACK, podISN, clientISN+1
			return p
		}).verify())
	}
	ack := first.edited(func(p wire.Packet) wire.Packet {
		p.Flags, p.Seq, p.Ack = lab.ACK, clientISN+1, podISN+1
		return p
	})
	if protocol == model.TCP {
		check(t, ack.verify())
	}
	return ack.edited(func(p wire.Packet) wire.Packet {
		p.Bare = false
		return p
	})
}
