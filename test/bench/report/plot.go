package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// The plot's layout, in pixels.
const (
	panelWidth, panelHeight = 300, 300
	plotLeft, plotRight     = 52, 280
	plotTop, plotBottom     = 36, 250
	legendHeight            = 30
)

// colours stay distinct for colour-blind readers.
var colours = map[Subject]string{
	EdgelbNFTables: "#0072b2", EdgelbIPTables: "#56b4e9", KubeProxyNFTables: "#d55e00", KubeProxyIPTables: "#e69f00",
}

// Plot returns an SVG image of the cost of programming against the number of Services.
func (r *Results) Plot() string {
	metrics := []Metric{Start, Change, Memory}
	width, height := panelWidth*len(metrics), panelHeight+legendHeight
	c := newCanvas(width, height, "Cost of programming against the number of Services")
	for i, metric := range metrics {
		c.printf(`<g transform="translate(%d,0)">`, i*panelWidth)
		r.drawPanel(c, metric)
		c.printf(`</g>`)
	}
	for i, subject := range proxies {
		x, y := float64(110+i*180), float64(panelHeight+legendHeight/3)
		c.line(x, y, x+24, y, colours[subject], 3)
		c.text(x+30, y+4, "start", string(subject))
	}
	c.printf(`</svg>`)
	return c.String()
}

func (r *Results) drawPanel(c *canvas, metric Metric) {
	sizes := r.sizes(metric)
	if len(sizes) == 0 {
		return
	}
	var samples []float64
	for _, s := range r.Series {
		if s.Metric == metric {
			samples = append(samples, s.Samples...)
		}
	}
	ticks := logTicks(slices.Min(samples), slices.Max(samples))
	low, high := ticks[0], ticks[len(ticks)-1]
	x := func(size int) float64 {
		return plotLeft + (plotRight-plotLeft)*float64(size)/float64(sizes[len(sizes)-1])
	}
	y := func(value float64) float64 {
		return plotBottom - (plotBottom-plotTop)*math.Log(value/low)/math.Log(high/low)
	}

	const middle = (plotLeft + plotRight) / 2
	c.text(middle, plotTop-16, "middle", string(metric)+" (log scale)")
	c.text(middle, plotBottom+36, "middle", "Services")
	for _, tick := range ticks {
		c.line(plotLeft, y(tick), plotRight, y(tick), "#dddddd", 1)
		c.text(plotLeft-6, y(tick)+4, "end", fmt.Sprintf("%.6g", tick))
	}
	for _, size := range sizes {
		c.text(x(size), plotBottom+18, "middle", grouped(size))
	}
	for _, subject := range proxies {
		var previous *Series
		for _, size := range sizes {
			s, found := r.find(metric, subject, size)
			if !found {
				continue
			}
			if previous != nil {
				c.line(x(previous.Size), y(previous.Median()), x(size), y(s.Median()), colours[subject], 2)
			}
			c.line(x(size), y(slices.Min(s.Samples)), x(size), y(slices.Max(s.Samples)), colours[subject], 2)
			c.printf(`<circle cx="%.1f" cy="%.1f" r="3" fill="%s"/>`, x(size), y(s.Median()), colours[subject])
			previous = &s
		}
	}
}

// logTicks returns values of the form 1, 3, 10, 30 that enclose a positive range.
func logTicks(least, most float64) (ticks []float64) {
	for decade := math.Floor(math.Log10(least)); ; decade++ {
		for _, step := range []float64{1, 3} {
			tick := step * math.Pow(10, decade)
			if tick <= least {
				ticks = nil
			}
			if ticks = append(ticks, tick); tick > most {
				return ticks
			}
		}
	}
}

type canvas struct{ strings.Builder }

func newCanvas(width, height int, title string) *canvas {
	c := &canvas{}
	c.printf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12">`, width, height)
	c.printf(`<title>%s</title>`, title)
	c.printf(`<rect width="%d" height="%d" fill="white"/>`, width, height)
	return c
}

func (c *canvas) printf(format string, args ...any) { fmt.Fprintf(c, format+"\n", args...) }

func (c *canvas) line(x1, y1, x2, y2 float64, colour string, width int) {
	c.printf(`<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f" stroke="%s" stroke-width="%d"/>`, x1, y1, x2, y2, colour, width)
}

func (c *canvas) text(x, y float64, anchor, text string) {
	c.printf(`<text x="%.1f" y="%.1f" text-anchor="%s" fill="#222222">%s</text>`, x, y, anchor, text)
}
