package e2e

import (
	"fmt"
	"testing"

	"github.com/edgelb/edgelb/test/lab"
)

func TestFastPathCounters(t *testing.T) {
	t.Parallel()
	s := startFastPathScene(t, lab.Options{Nodes: oneEdge, FastPath: lab.FastPathOff})
	for _, mode := range []lab.FastPath{lab.FastPathOff, lab.FastPathTC, lab.FastPathXDP} {
		t.Run(string(mode), func(t *testing.T) {
			s.switchTo(t, mode)
			for _, service := range s.services() {
				t.Run(string(service.mode), func(t *testing.T) { s.countsWhatTheClientSees(t, service, mode) })
			}
			t.Run("they outlast the agent", s.countersOutlastTheAgent)
		})
	}
}

type serviceCounts struct{ Connections, PacketsIn, PacketsOut, BytesIn, BytesOut int }

func (s *fastPathScene) serviceCounts(t *testing.T, service fastPathService) (sum serviceCounts) {
	t.Helper()
	const in, out = `direction="in"`, `direction="out"`
	for _, node := range s.Nodes() {
		read := func(metric string, labels ...string) int {
			return int(node.Metric(t, "edgelb_service_"+metric+"_total", append(labels, fmt.Sprintf("name=%q", service.name))...))
		}
		sum.Connections += read("connections")
		sum.PacketsIn += read("packets", in)
		sum.PacketsOut += read("packets", out)
		sum.BytesIn += read("bytes", in)
		sum.BytesOut += read("bytes", out)
	}
	return sum
}

// countsWhatTheClientSees holds both paths to one measure: a capture at the client.
func (s *fastPathScene) countsWhatTheClientSees(t *testing.T, service fastPathService, mode lab.FastPath) {
	s.awaitNoSockets(t)
	before := s.serviceCounts(t, service)
	capture := s.Client.Capture(t, "eth0", func(p lab.Packet) bool {
		return p.To.Addr() == service.Like(p.To.Addr()) || p.From.Addr() == service.Like(p.From.Addr())
	})
	streams, datagrams := s.open(t, service, 2, lab.TCP), s.open(t, service, 2, lab.UDP)
	if all := append(streams, datagrams...); mode == lab.FastPathOff {
		s.onTheRules(t, all)
	} else {
		s.awaitFastPath(t, all)
	}
	for _, f := range datagrams {
		if err := f.echo(1001); err != nil {
			t.Fatal(err)
		}
	}
	if err := streams.each(func(f *flow) error { return f.closeFromPod(lab.Patience) }); err != nil {
		t.Fatal(err)
	}

	lab.Eventually(t, "the counters match the capture", func() error {
		want := before
		if want.Connections += len(streams); service.mode == "DNAT" {
			want.Connections += len(datagrams)
		}
		for _, p := range capture.Packets(t) {
			if p.Outgoing {
				want.PacketsIn, want.BytesIn = want.PacketsIn+1, want.BytesIn+p.Length
			} else {
				want.PacketsOut, want.BytesOut = want.PacketsOut+1, want.BytesOut+p.Length
			}
		}
		if got := s.serviceCounts(t, service); got != want {
			return fmt.Errorf("they went from %+v to %+v, want %+v", before, got, want)
		}
		return nil
	})
}

// awaitNoSockets waits for the last packets of earlier connections.
func (s *fastPathScene) awaitNoSockets(t *testing.T) {
	t.Helper()
	lab.Eventually(t, "the client is quiet", func() error {
		if sockets := s.Client.Run(t, "ss", "--tcp", "--no-header", "state", "connected", "exclude", "time-wait"); sockets != "" {
			return fmt.Errorf("it has %s", sockets)
		}
		return nil
	})
}

func (s *fastPathScene) countersOutlastTheAgent(t *testing.T) {
	s.awaitNoSockets(t)
	edge := s.Host("edge1")
	read := func() [2]serviceCounts {
		return [2]serviceCounts{s.serviceCounts(t, s.dnat), s.serviceCounts(t, s.direct)}
	}
	want, forwarded := read(), s.counts(t).Forwarded
	for _, end := range []func(lab.T){edge.Agent.Stop, edge.Agent.Kill} {
		end(t)
		edge.Agent.Start(t)
		edge.AwaitAgent(t)
		if got := read(); got != want {
			t.Errorf("the services' counters went from %+v to %+v", want, got)
		}
		if got := s.counts(t).Forwarded; got != forwarded {
			t.Errorf("the count of forwarded packets went from %d to %d", forwarded, got)
		}
	}
}
