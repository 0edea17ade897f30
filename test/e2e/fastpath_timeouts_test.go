package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/edgelb/edgelb/test/lab"
)

// withTimeouts sets the edge's timeouts for established flows, until the test ends.
func (s *fastPathScene) withTimeouts(t *testing.T, seconds map[lab.Protocol]int) {
	edge := s.Host("edge1")
	for protocol, name := range map[lab.Protocol]string{lab.TCP: "nf_conntrack_tcp_timeout_established", lab.UDP: "nf_conntrack_udp_timeout_stream"} {
		usual := edge.Run(t, "cat", "/proc/sys/net/netfilter/"+name)
		edge.Sysctl(t, fmt.Sprintf("net.netfilter.%s=%d", name, seconds[protocol]))
		t.Cleanup(func() { edge.Sysctl(t, "net.netfilter."+name+"="+usual) })
	}
}

// keepsTimeouts changes them under open flows, so that only the program can have written the new ones.
func (s *fastPathScene) keepsTimeouts(t *testing.T) {
	open := s.open(t, s.dnat, 1, transports...)
	s.awaitFastPath(t, open)
	for _, want := range []map[lab.Protocol]int{{lab.TCP: 900_000, lab.UDP: 7000}, {lab.TCP: 5000, lab.UDP: 700}} {
		s.withTimeouts(t, want)
		lab.Eventually(t, fmt.Sprint("the flows are renewed for ", want), func() error {
			if err := s.pastTheRules(t, open); err != nil {
				return err
			}
			for i, entry := range s.entries(t, s.Host("edge1"), open) {
				if left, want := secondsLeft(t, entry), want[open[i].protocol]; left > want || left < want-10 {
					return fmt.Errorf("%s has %d s left", open[i], left)
				}
			}
			return nil
		})
	}
}

func (s *fastPathScene) renewsTimeouts(t *testing.T) {
	const timeout = 8
	edge, open := s.Host("edge1"), s.open(t, s.dnat, 1, transports...)
	s.withTimeouts(t, map[lab.Protocol]int{lab.TCP: timeout, lab.UDP: timeout})
	ids := func() (ids []string) {
		for _, entry := range s.entries(t, edge, open) {
			ids = append(ids, entry[max(0, len(entry)-1):]...)
		}
		return ids
	}
	lab.Eventually(t, "the flows have the short timeout", func() error {
		s.awaitFastPath(t, open)
		if slices.ContainsFunc(s.entries(t, edge, open), func(entry []string) bool { return secondsLeft(t, entry) > timeout }) {
			return errors.New("one has more")
		}
		return nil
	})

	first := ids()
	lab.Consistently(t, (timeout+2)*time.Second, "busy flows keep their entries", func() error {
		open.talk(t, 1)
		if now := ids(); !slices.Equal(now, first) {
			return fmt.Errorf("%v became %v", first, now)
		}
		return nil
	})
	lab.Eventually(t, "idle flows expire", func() error {
		if left := ids(); len(left) > 0 {
			return fmt.Errorf("%v are left", left)
		}
		return nil
	})
}
