package report

import (
	"encoding/xml"
	"strings"
	"testing"
)

func open(t *testing.T, dir string) *Results {
	t.Helper()
	r, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	r.MainSize = 5000
	return r
}

func series(metric Metric, subject Subject, size int, samples ...float64) Series {
	return Series{Key{metric, subject, size}, samples}
}

func TestVerdicts(t *testing.T) {
	for name, c := range map[string]struct {
		series []Series
		want   string
	}{
		"the better kube-proxy mode is the peer": {
			[]Series{series(Start, EdgelbNFTables, 5000, 3), series(Start, KubeProxyIPTables, 5000, 150), series(Start, KubeProxyNFTables, 5000, 12)},
			"4.00 times as fast as kube-proxy nftables | **missed**",
		},
		"medians are compared": {
			[]Series{series(Change, EdgelbNFTables, 5000, 900, 20, 10), series(Change, KubeProxyIPTables, 5000, 300)},
			"15.0 times as fast as kube-proxy iptables | met",
		},
		"connect time within the spread": {
			[]Series{series(ConnectTime, EdgelbNFTables, 5000, 11), series(ConnectTime, KubeProxyNFTables, 5000, 9, 10, 11)},
			"1.10 of kube-proxy nftables | met",
		},
		"growth beyond the count": {
			[]Series{series(Start, EdgelbNFTables, 1000, 1), series(Start, EdgelbNFTables, 10000, 11)},
			"at most 10 times | 11.0 times | **missed**",
		},
		"the worst mode faces HAProxy": {
			[]Series{series(Throughput, HAProxy, 0, 10), series(Throughput, DNATTunnel, 0, 14), series(Throughput, DirectNative, 0, 30)},
			"from 1.40 (DNAT, tunnel) to 3.00 (Direct, native) | **missed**",
		},
		"each direction faces kube-proxy's like one, and the worst counts": {
			[]Series{
				series(TunnelUDP, DNATRequests, 1000, 1000), series(TunnelUDP, KubeProxyRequests, 1000, 3000),
				series(TunnelTCP, DNATReplies, 1000, 1000), series(TunnelTCP, KubeProxyReplies, 1000, 1900),
			},
			"2 or more | from 1.90 (DNAT, replies; TCP) to 3.00 (DNAT, to the pod; UDP) | **missed**",
		},
		"the native transport faces plain routing in its own lab": {
			[]Series{series(NativeUDP, DirectRequests, 1000, 1000), series(NativeUDP, PlainRouting, 1000, 1200), series(TunnelUDP, PlainRouting, 1000, 900)},
			"1 or more | 1.20 (Direct; UDP) | met",
		},
		"a crowd's sustained cost counts": {
			[]Series{series(Uncrowded, DirectRequests, 10000, 600), series(Crowded, DirectRequests, 10000, 750), series(Crowded, DirectSustained, 10000, 1000)},
			"0.7 or more | from 0.60 (Direct, sustained mean) to 0.80 (Direct) | **missed**",
		},
		"a cost within the noise proves nothing": {
			[]Series{series(DroppedUDP, Denied, 1000, -3), series(DroppedUDP, RawDrop, 1000, -9)},
			"2 or more | too small to measure (UDP) | **missed**",
		},
		"other traffic": {
			[]Series{series(TunnelUDP, PassedOn, 1000, 60), series(TunnelUDP, PlainRouting, 1000, 1000)},
			"up to 6.0% | **missed**",
		},
		"the tunnel's packets face a routed pod network": {
			[]Series{series(Packets, DNATTunnel, 0, 90), series(Packets, KubeProxyNFTables, 0, 100), series(Packets, KubeProxyVXLAN, 0, 60)},
			"0.90 (DNAT, tunnel) | **missed**",
		},
		"connections face the like transport": {
			[]Series{
				series(Connections, DNATTunnel, 0, 9), series(Connections, KubeProxyVXLAN, 0, 6),
				series(Connections, DNATNative, 0, 11), series(Connections, KubeProxyNFTables, 0, 10),
			},
			"from 1.10 (DNAT, native) to 1.50 (DNAT, tunnel) | met",
		},
		"the full comparison counts as idle work": {
			[]Series{series(IdleCPU, EdgeNFTables, 5000, 0.7), series(AuditCPU, EdgeNFTables, 5000, 0.4)},
			"1.10% (edge, nftables) | **missed**",
		},
		"the slowest denial counts": {
			[]Series{series(DeniedByService, EdgelbIPTables, 10000, 20), series(DeniedByPool, EdgelbIPTables, 10000, 700, 800, 1100)},
			"up to 1,100 ms | **missed**",
		},
		"one write is too many": {[]Series{series(IdleWrites, Cluster, 5000, 0, 1, 0)}, "none | 1 | **missed**"},
		"replication": {
			[]Series{series(Replicated, DNATNative, 0, 48), series(Unreplicated, DNATNative, 0, 50)},
			"4.0% | met",
		},
	} {
		r := open(t, t.TempDir())
		r.Series = c.series
		if got := r.Markdown(); !strings.Contains(got, c.want) {
			t.Errorf("%s: no %q in\n%s", name, c.want, got)
		}
	}
}

func TestALaterRunReplacesOnlyWhatItMeasures(t *testing.T) {
	dir := t.TempDir()
	start, memory := Key{Start, EdgelbNFTables, 5000}, Key{Memory, EdgelbNFTables, 5000}
	first := open(t, dir)
	first.Add(start, 9)
	first.Add(memory, 1234)
	if err := first.Save(); err != nil {
		t.Fatal(err)
	}

	second := open(t, dir)
	second.Add(start, 1)
	second.Add(start, 2)

	if got, want := second.Markdown(), "| edgelb nftables | 1.50 (1.00–2.00) | – | 1,234 |"; !strings.Contains(got, want) {
		t.Errorf("no %q in\n%s", want, got)
	}
}

func TestPlotKeepsEveryPointInsideItsAxes(t *testing.T) {
	r := open(t, t.TempDir())
	r.Series = []Series{series(Start, EdgelbNFTables, 1000, 0.1), series(Start, EdgelbNFTables, 5000, 1), series(Start, KubeProxyIPTables, 5000, 300)}
	var image struct {
		Points []struct {
			X float64 `xml:"cx,attr"`
			Y float64 `xml:"cy,attr"`
		} `xml:"g>circle"`
	}
	if err := xml.Unmarshal([]byte(r.Plot()), &image); err != nil || len(image.Points) != len(r.Series) {
		t.Fatalf("%d points, error %v, in\n%s", len(image.Points), err, r.Plot())
	}
	for _, p := range image.Points {
		if p.X < plotLeft || p.X > plotRight || p.Y < plotTop || p.Y > plotBottom {
			t.Errorf("a point is at %+v", p)
		}
	}
}

func TestHalfTheCostDrawsTwiceTheBar(t *testing.T) {
	r := open(t, t.TempDir())
	r.Series = []Series{series(TunnelUDP, DirectRequests, 1000, 1000), series(TunnelUDP, KubeProxyRequests, 1000, 2000)}
	var image struct {
		Rectangles []struct {
			Width float64 `xml:"width,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(r.EdgePlot()), &image); err != nil || len(image.Rectangles) != 1+len(r.Series) {
		t.Fatalf("%d rectangles with the background, error %v, in\n%s", len(image.Rectangles), err, r.EdgePlot())
	}
	if ours, theirs := image.Rectangles[1].Width, image.Rectangles[2].Width; ours != 2*theirs {
		t.Errorf("the bars are %v and %v long", ours, theirs)
	}
}
