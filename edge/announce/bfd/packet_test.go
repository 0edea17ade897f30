package bfd

import (
	"errors"
	"slices"
	"testing"
	"time"
)

// sample is laid out by RFC 5880 section 4.1: Up, poll, diagnostic 1, multiplier 3, 300 ms and 50 ms.
var sample = []byte{
	0x21, 0xe0, 3, 24,
	0, 0, 0, 1,
	0, 0, 0, 2,
	0, 0x04, 0x93, 0xe0,
	0, 0, 0xc3, 0x50,
	0, 0, 0, 0,
}

func TestPacketLayout(t *testing.T) {
	want := packet{
		diagnostic: diagTimeExpired, state: Up, poll: true, multiplier: 3, mine: 1, yours: 2,
		desiredTx: 300 * time.Millisecond, requiredRx: 50 * time.Millisecond,
	}
	if got, err := parse(sample); err != nil || got != want {
		t.Errorf("parse = %+v, %v; want %+v", got, err, want)
	}
	if got := want.marshal(); !slices.Equal(got, sample) {
		t.Errorf("marshal = %x, want %x", got, sample)
	}
}

func TestParseRefuses(t *testing.T) {
	for name, c := range map[string]struct {
		offset int
		value  byte
		want   error
	}{
		"version 0":                    {0, 0x01, errVersion},
		"length below the minimum":     {3, 23, errLength},
		"length beyond the datagram":   {3, 25, errLength},
		"zero multiplier":              {2, 0, errMultiplier},
		"multipoint":                   {1, 0xc1, errMultipoint},
		"authentication":               {1, 0xc4, errAuthenticated},
		"no own discriminator":         {7, 0, errDiscriminator},
		"up without our discriminator": {11, 0, errDiscriminator},
	} {
		data := slices.Clone(sample)
		data[c.offset] = c.value
		if _, err := parse(data); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Add(sample[:10])
	f.Add(packet{state: Down, multiplier: 1, mine: 9}.marshal())
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := parse(data)
		if err != nil {
			return
		}
		if again, err := parse(p.marshal()); err != nil || again != p {
			t.Fatalf("%+v came back as %+v, %v", p, again, err)
		}
		// No packet may make a session send what its peer would refuse, or spin.
		for _, state := range []State{Down, Init, Up} {
			m := machineIn(state)
			m.receive(p, epoch)
			for _, reply := range m.advance(epoch) {
				if _, err := parse(reply.marshal()); err != nil || reply.poll && reply.final {
					t.Fatalf("sent %+v: %v", reply, err)
				}
			}
			if deadline, ok := m.deadline(); ok && !deadline.After(epoch) {
				t.Fatalf("the next deadline is %s away", deadline.Sub(epoch))
			}
		}
	})
}
