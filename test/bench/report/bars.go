package report

import "fmt"

// The layout of the bars, in pixels.
const (
	barsWidth, barsLeft, barsRight = 900, 300, 840
	barsTop, barPitch, barHeight   = 40, 22, 16
)

type bar struct {
	label, colour string
	// rate is in thousands of packets for a CPU second.
	rate float64
}

// EdgePlot returns an SVG image of the UDP packets that one node forwards for a CPU second.
func (r *Results) EdgePlot() string {
	bars := r.edgeBars()
	height := barsTop + barPitch*len(bars) + 10
	c := newCanvas(barsWidth, height, "Packets that one node forwards for a CPU second")
	c.text(barsWidth/2, barsTop-18, "middle", "Thousands of UDP packets for a CPU second of one node")
	most := 0.0
	for _, b := range bars {
		most = max(most, b.rate)
	}
	for i, b := range bars {
		y, length := float64(barsTop+i*barPitch), (barsRight-barsLeft)*b.rate/most
		c.text(barsLeft-8, y+barHeight-4, "end", b.label)
		c.printf(`<rect x="%d" y="%.0f" width="%.1f" height="%d" fill="%s"/>`, barsLeft, y, length, barHeight, b.colour)
		c.text(barsLeft+length+6, y+barHeight-4, "start", figure(b.rate))
	}
	c.printf(`</svg>`)
	return c.String()
}

func (r *Results) edgeBars() (bars []bar) {
	add := func(format, colour string, metric Metric, subjects ...Subject) {
		for _, size := range r.sizes(metric) {
			for _, subject := range subjects {
				if s, found := r.find(metric, subject, size); found {
					bars = append(bars, bar{fmt.Sprintf(format, subject), colour, 1e6 / s.Median()})
				}
			}
		}
	}
	add("edgelb, tunnel: %s", colours[EdgelbNFTables], TunnelUDP, edgeWork...)
	add("edgelb, native: %s", colours[EdgelbIPTables], NativeUDP, edgeWork...)
	add("%s", "#999999", TunnelUDP, PlainRouting)
	add("%s", "#009e73", TunnelUDP, LoxiLBRequests, LoxiLBReplies)
	add("%s", colours[KubeProxyNFTables], TunnelUDP, KubeProxyRequests, KubeProxyReplies)
	return bars
}
