package e2e

import (
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/test/lab"
)

func TestFastPathDrops(t *testing.T) {
	t.Parallel()
	s := startFastPathScene(t, lab.Options{Nodes: oneEdge, FastPath: lab.FastPathOff})
	t.Run("without it a flood reaches the rules", func(t *testing.T) {
		for _, addr := range s.addresses() {
			before := s.witnessed(t, "arrived")
			s.floodClosedPort(t, addr)
			if arrived := s.witnessed(t, "arrived") - before; arrived < floodSize*9/10 {
				t.Errorf("the rules saw %d of %d packets to %s", arrived, floodSize, addr)
			}
		}
	})
	s.inEach(t, hooks, func(t *testing.T) {
		t.Run("a drop in FORWARD stops new flows", s.obeysForwardDrop)
		t.Run("denied sources", s.dropsDenied)
		t.Run("floods at closed ports", s.dropsFloods)
	})
}

func (s *fastPathScene) podRequests() (sum int) {
	for _, service := range s.services() {
		for _, pod := range service.pods.Pods() {
			sum += pod.Requests()
		}
	}
	return sum
}

func (s *fastPathScene) obeysForwardDrop(t *testing.T) {
	open := s.openEach(t, 1) // the control
	var ended flows
	for _, service := range s.services() {
		ended = append(ended, s.open(t, service, 1, lab.TCP)...)
	}
	s.awaitFastPath(t, slices.Concat(open, ended))
	if err := ended.each(func(f *flow) error { return f.closeFromPod(lab.Patience) }); err != nil {
		t.Fatal(err)
	}
	s.awaitClosed(t, ended)

	withTable(t, s.Edges(), "wall", "chain forward { type filter hook forward priority 0; drop; }")

	before := s.podRequests()
	for _, addr := range s.addresses() {
		for _, protocol := range transports {
			// The repeats show that a dropped packet leaves nothing for the next one to follow.
			s.Client.Send(lab.Requests{To: lab.At(addr, 80), Protocol: protocol, FromPort: s.freshPort(), Count: 3, Parallel: 1, Timeout: quietFor / 3}).AllTimedOut(t)
		}
	}
	for _, f := range ended {
		s.Client.Send(lab.Requests{To: f.destination(), From: f.source().Addr(), FromPort: f.source().Port(), Timeout: quietFor}).AllTimedOut(t)
	}
	if reached := s.podRequests() - before; reached > 0 {
		t.Errorf("%d requests reached a pod", reached)
	}
	// Open connections no longer meet the chain. A young UDP flow and a Direct one still do, now and then.
	slices.DeleteFunc(open, func(f *flow) bool { return f.protocol == lab.UDP || f.service.mode == "Direct" }).talk(t, 1)
}

func (s *fastPathScene) dropsDenied(t *testing.T) {
	open := s.openEach(t, 1) // the control
	s.awaitFastPath(t, open)
	for _, service := range s.services() {
		s.Expose(t, service.name, service.mode.spec(), "deniedSourceRanges: "+yamlList(lab.SecondClient.All()...))
		defer s.Expose(t, service.name, service.mode.spec())
	}

	const burst = 100
	for _, service := range s.services() {
		for _, addr := range service.All() {
			denied := func() (sum int) {
				for _, edge := range s.Edges() {
					sum += int(edge.Metric(t, "edgelb_service_denied_packets_total", fmt.Sprintf("name=%q", service.name)))
				}
				return sum
			}
			lab.Eventually(t, "the program drops what is denied at "+addr.String(), func() error {
				counts, arrived, byService := s.counts(t), s.witnessed(t, "arrived"), denied()
				s.Client.SendRaw(t, strayPackets(lab.At(addr, 80), burst)...)
				counts, arrived, byService = s.counts(t).Since(counts), s.witnessed(t, "arrived")-arrived, denied()-byService
				if counts.Denied != burst || byService != burst || arrived > 0 {
					return fmt.Errorf("of %d packets it counted %+v, the service %d, and the rules saw %d", burst, counts, byService, arrived)
				}
				return nil
			})
			s.Client.Get(lab.At(addr, 80), 8).AllFrom(t, s.Client.Like(addr))
		}
	}
	before := s.podRequests()
	err := open.each(func(f *flow) error {
		if reply := (lab.Reply{Err: f.ask(quietFor)}); !reply.TimedOut() {
			return fmt.Errorf("got %+v, want silence", reply)
		}
		if f.protocol == lab.TCP {
			return f.reset(0) // or it would repeat itself into later tests
		}
		return nil
	})
	if reached := s.podRequests() - before; err != nil || reached > 0 {
		t.Errorf("%d requests of open flows reached a pod: %v", reached, err)
	}
}

// strayPackets are SYNs and datagrams in turn, from lab.SecondClient.
func strayPackets(to netip.AddrPort, count int) (packets [][]byte) {
	for i := range count {
		packet := lab.Packet{From: lab.At(lab.SecondClient.Like(to.Addr()), uint16(2000+i%1000)), To: to, Protocol: unix.IPPROTO_UDP}
		if i%2 == 0 {
			packet.Protocol, packet.Flags = unix.IPPROTO_TCP, lab.SYN
		}
		packets = append(packets, packet.Bytes())
	}
	return packets
}

const (
	closedPort = 81
	floodSize  = 20_000
	// refusalsPerCPU is how many packets to closed ports the program leaves to the rules in a second.
	refusalsPerCPU = 1000
)

func (s *fastPathScene) floodClosedPort(t *testing.T, addr netip.Addr) time.Duration {
	t.Helper()
	packets, start := strayPackets(lab.At(addr, closedPort), floodSize), time.Now()
	s.Client.SendRaw(t, packets...)
	return time.Since(start)
}

func (s *fastPathScene) dropsFloods(t *testing.T) {
	for _, addr := range s.addresses() {
		lab.Eventually(t, "single requests to "+addr.String()+" are refused", func() error {
			for _, protocol := range transports {
				if reply := s.Client.Send(lab.Requests{To: lab.At(addr, closedPort), Protocol: protocol, Timeout: time.Second})[0]; !reply.Refused() {
					return fmt.Errorf("%s got %+v", protocol, reply)
				}
			}
			return nil
		})

		stop := s.Client.KeepSending(t, lab.Requests{To: lab.At(addr, 80)})
		// A starved sender makes no flood.
		lab.Eventually(t, "the program drops most of a flood at "+addr.String(), func() error {
			counts, arrived := s.counts(t), s.witnessed(t, "arrived")
			took := s.floodClosedPort(t, addr)
			counts, arrived = s.counts(t).Since(counts), s.witnessed(t, "arrived")-arrived
			if most := refusalsPerCPU * runtime.NumCPU() * (2 + int(took.Seconds())); arrived > most {
				t.Fatalf("the rules saw %d packets in %v, want at most %d", arrived, took, most)
			}
			if counts.Closed < floodSize/2 || counts.Closed+arrived != floodSize {
				return fmt.Errorf("of %d packets in %v it counted %+v, and the rules saw %d", floodSize, took, counts, arrived)
			}
			return nil
		})
		stop().AllFrom(t, s.Client.Like(addr))
	}
}
