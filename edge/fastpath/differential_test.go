package fastpath

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/edgelb/edgelb/edge/model"
)

// mangle spoils a frame's headers, or its end. Most results have right checksums, or no other check would be reached.
func mangle(random *rand.Rand, whole []byte) []byte {
	const headers = ethernetSize + 40 + vxlanSize + 40 + 20
	frame := slices.Clone(whole)
	for range 1 + random.IntN(2) {
		at := random.IntN(min(len(frame), headers))
		switch random.IntN(8) {
		case 0:
			frame = frame[:max(ethernetSize, len(frame)-1-random.IntN(len(frame)))]
		case 1:
			frame = append(frame, make([]byte, 1+random.IntN(20))...)
		case 2:
			frame[at] = byte(random.Uint32())
		case 3:
			frame[at] = []byte{0, 1, 0xff}[random.IntN(3)]
		default:
			frame[at] ^= 1 << random.IntN(8)
		}
	}
	packet := frame[ethernetSize:]
	if _, l4, _ := transportOf(packet); len(l4) > vxlanSize && be.Uint16(l4[2:]) == tunnelPort {
		seal(l4[vxlanSize:])
	}
	if seal(packet); random.IntN(20) == 0 && len(packet) > 11 && packet[0]>>4 == 4 {
		packet[11]++
	}
	return frame
}

// TestProgramDoesAsTheRules gives both the same odd frames. What the program sends or drops, the rules must too; what it passes on must be untouched.
func TestProgramDoesAsTheRules(t *testing.T) {
	eachScene(t, func(s *scene) {
		const seed, framesPerKind = 1, 400
		random := rand.New(rand.NewPCG(seed, 0))
		eachKind(func(name string, hook Mode, f family, protocol model.Protocol) {
			c, direct, marker := s.open(f, protocol, f.dnat, 80), s.open(f, protocol, f.direct, 1500), s.open(f, model.UDP, f.direct, 80)
			denied := c.request.with(func(p *segment) { p.from = netip.AddrPortFrom(f.denied, 9) })
			wholes, seen := [][]byte{s.fromRouter(c.request), s.fromWorker(c.reply), s.fromRouter(direct.request), s.fromRouter(denied)}, map[verdict]int{}
			for range framesPerKind {
				in := mangle(random, wholes[random.IntN(len(wholes))])
				got := s.run(hook, in)
				seen[got.verdict]++
				switch {
				case got.verdict == drops:
					s.expectDropped(in, marker)
				case got.verdict == sends && protocol == model.TCP && isReset(got.frame):
					c = s.open(f, protocol, f.dnat, 80) // TestConntrack has the one reset that only the program forwards
					wholes[0], wholes[1] = s.fromRouter(c.request), s.fromWorker(c.reply)
				case got.verdict == sends:
					if err := sameFrame(got.frame, s.throughRules(in)); err != nil {
						s.t.Fatalf("%s: for\n%x the program %v", name, in, err)
					}
				default:
					// A spoilt Direct SYN has voided the copy of its pin.
					s.throughRules(wholes[2])
				}
			}
			if min(seen[sends], seen[drops], seen[passes]) < framesPerKind/50 {
				s.t.Errorf("%s: too few frames had some verdict: %v", name, seen)
			}
		})
	})
}

func isReset(frame []byte) bool {
	_, l4, _ := transportOf(frame[ethernetSize:])
	if be.Uint16(l4[2:]) == tunnelPort {
		return isReset(l4[16:])
	}
	return l4[13]&rst != 0
}
