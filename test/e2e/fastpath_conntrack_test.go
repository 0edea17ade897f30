package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/test/lab"
)

// Conntrack does not see what the program forwards, so its windows and timers would go stale.
func TestFastPathConntrack(t *testing.T) {
	t.Parallel()
	s := startFastPathScene(t, lab.Options{Nodes: oneEdge, FastPath: lab.FastPathTC, AgentArgs: []string{"--replication=false"}})
	s.inEach(t, hooks, func(t *testing.T) {
		t.Run("long transfers close cleanly", func(t *testing.T) { s.closesCleanly(t, 5) })
		t.Run("with strict tracking they do not", s.staleWindows)
		t.Run("an idle flow has the configured timeout", s.keepsTimeouts)
		t.Run("a busy flow outlives it", s.renewsTimeouts)
	})
}

// closesCleanly ends so many connections of each kind in each way, after megabytes on the fast path.
func (s *fastPathScene) closesCleanly(t *testing.T, count int) {
	type ending struct {
		flows  flows
		upload bool
		end    func(*flow, time.Duration) error
	}
	var endings []ending
	var all flows
	for _, upload := range []bool{false, true} {
		for _, end := range []func(*flow, time.Duration) error{(*flow).closeFromPod, (*flow).closeFromClient, (*flow).reset} {
			for _, service := range s.services() {
				opened := s.open(t, service, count, lab.TCP)
				endings, all = append(endings, ending{opened, upload, end}), append(all, opened...)
			}
		}
	}
	s.awaitFastPath(t, all)

	for _, e := range endings {
		transfer := (*flow).download
		if e.upload {
			transfer = (*flow).upload
		}
		before, crossed := s.counts(t), s.witnessed(t, "crossed")
		if err := e.flows.each(transfer); err != nil {
			t.Fatal(err)
		}
		if e.upload && s.Options.IPv6Only && !s.Options.SharedLink && !s.segmented {
			continue // Merged segments need the kernel to sum an IPv6 tunnel's header, so these mix both paths.
		}
		if crossed, forwarded := s.witnessed(t, "crossed")-crossed, s.counts(t).Since(before).Forwarded; forwarded < 10*crossed || forwarded == 0 {
			t.Errorf("the program forwarded %d packets and the rules %d, of transfers such as %s", forwarded, crossed, e.flows[0])
		}
	}
	for _, e := range endings {
		if err := e.flows.each(func(f *flow) error { return e.end(f, lab.Patience/2) }); err != nil {
			t.Fatal(err)
		}
	}
	s.awaitClosed(t, all)
}

// awaitClosed waits until neither end waits for a packet of the flows, and no edge takes them for open.
func (s *fastPathScene) awaitClosed(t *testing.T, fs flows) {
	t.Helper()
	ends := []*lab.Host{s.Client}
	for _, service := range s.services() {
		for _, pod := range service.pods.Pods() {
			ends = append(ends, pod.Host)
		}
	}
	lab.Eventually(t, "the connections have ended", func() error {
		for _, host := range ends {
			sockets := strings.Fields(strings.NewReplacer("[", "", "]", "").Replace(host.Run(t, "ss", "--tcp", "--numeric", "state", "connected", "exclude", "time-wait")))
			for _, f := range fs {
				if slices.Contains(sockets, fmt.Sprintf("%s:%d", f.source().Addr(), f.source().Port())) {
					return fmt.Errorf("%s still has %s", host, f)
				}
			}
		}
		for _, edge := range s.Edges() {
			for i, entry := range s.entries(t, edge, fs) {
				// An edge cannot verify a reset, and gives the flow some minutes.
				if slices.Contains(entry, "ESTABLISHED") && secondsLeft(t, entry) > 300 {
					return fmt.Errorf("%s has %s as %s", edge, fs[i], entry)
				}
			}
		}
		return nil
	})
}

// entries returns the fields of each flow's conntrack entry, or nil.
func (s *fastPathScene) entries(t *testing.T, edge *lab.Host, fs flows) [][]string {
	t.Helper()
	entries := make([][]string, len(fs))
	for _, addr := range s.dnat.All() {
		for line := range strings.Lines(edge.Run(t, "conntrack", "-L", "-d", addr.String(), "-o", "id")) {
			for i, f := range fs {
				if strings.HasPrefix(line, string(f.protocol)) && strings.Contains(line, fmt.Sprintf("src=%s dst=%s sport=%d ", f.source().Addr(), addr, f.source().Port())) {
					entries[i] = strings.Fields(line)
				}
			}
		}
	}
	return entries
}

func secondsLeft(t *testing.T, entry []string) int {
	t.Helper()
	if entry == nil {
		t.Fatal("a flow has no conntrack entry")
	}
	seconds, err := strconv.Atoi(entry[2])
	if err != nil {
		t.Fatal(err)
	}
	return seconds
}

// staleWindows is the control: it takes liberal tracking away again, while the agent cannot put it back.
func (s *fastPathScene) staleWindows(t *testing.T) {
	edge, open := s.Host("edge1"), s.open(t, s.dnat, 5, lab.TCP)
	s.awaitFastPath(t, open)
	if err := open.each((*flow).download); err != nil {
		t.Fatal(err)
	}
	edge.Agent.Signal(syscall.SIGSTOP)
	defer edge.Agent.Signal(syscall.SIGCONT)
	if err := open.each(func(f *flow) error { return edge.Do(f.trackStrictly) }); err != nil {
		t.Fatal(err)
	}

	if open.each(func(f *flow) error { return f.closeFromClient(time.Second) }) == nil {
		t.Error("every connection closed, so the test with liberal tracking proves little")
	}
	for _, addr := range s.dnat.All() { // Without their entries the flows are reset, and stop repeating themselves.
		edge.Run(t, "conntrack", "-D", "-d", addr.String())
	}
}

// trackStrictly clears IP_CT_TCP_FLAG_BE_LIBERAL in both directions, which conntrack(8) cannot do.
func (f *flow) trackStrictly() error {
	const liberal = 0x08
	from, to := f.source(), f.destination()
	family, source, destination := uint8(unix.AF_INET6), nl.CTA_IP_V6_SRC, nl.CTA_IP_V6_DST
	if to.Addr().Is4() {
		family, source, destination = unix.AF_INET, nl.CTA_IP_V4_SRC, nl.CTA_IP_V4_DST
	}
	tuple := nl.NewRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_ORIG, nil)
	addresses := tuple.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_IP, nil)
	addresses.AddRtAttr(source, from.Addr().AsSlice())
	addresses.AddRtAttr(destination, to.Addr().AsSlice())
	ports := tuple.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_PROTO, nil)
	ports.AddRtAttr(nl.CTA_PROTO_NUM, []byte{unix.IPPROTO_TCP})
	ports.AddRtAttr(nl.CTA_PROTO_SRC_PORT, nl.BEUint16Attr(from.Port()))
	ports.AddRtAttr(nl.CTA_PROTO_DST_PORT, nl.BEUint16Attr(to.Port()))
	info := nl.NewRtAttr(unix.NLA_F_NESTED|nl.CTA_PROTOINFO, nil)
	tcp := info.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_PROTOINFO_TCP, nil)
	tcp.AddRtAttr(nl.CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, []byte{0, liberal})
	tcp.AddRtAttr(nl.CTA_PROTOINFO_TCP_FLAGS_REPLY, []byte{0, liberal})

	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|nl.IPCTNL_MSG_CT_NEW, unix.NLM_F_ACK)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: family})
	request.AddData(tuple)
	request.AddData(info)
	_, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	return err
}
