package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Markdown returns the verdicts, and a table for each section that has samples.
func (r *Results) Markdown() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s\n\nA cell is the median of the repeats, with the lowest and the highest in brackets. A cell without brackets was measured once.\n", r.Machine)
	var verdicts [][]string
	for _, v := range r.verdicts() {
		word := "**missed**"
		if v.met {
			word = "met"
		}
		verdicts = append(verdicts, []string{v.what, v.target, v.measured, word})
	}
	writeTable(&b, "Targets", []string{"Measure", "Target", "Measured", "Verdict"}, verdicts)

	paths := slices.Concat([]Subject{PlainRouting, HAProxy}, kubeProxies, []Subject{KubeProxyVXLAN}, modes, []Subject{KubeProxyLocal, DNATLocal})
	for _, t := range []table{
		{"One edge's CPU time for a packet, with %s flows", append(slices.Clone(nodeWork), PassedOn), []Metric{TunnelUDP, TunnelTCP, NativeUDP, NativeTCP}},
		{"The same among %s services", append(slices.Clone(edgeWork), DirectSustained), []Metric{Uncrowded, Crowded, CrowdFlows}},
		{"Dropping a packet from one of %s denied prefixes", []Subject{Denied, RawDrop, OnRules(Denied)}, []Metric{DroppedUDP, DroppedTCP}},
		{"Programming %s Services", proxies, []Metric{Start, Change, Memory, PrivateMemory, PeakMemory, ConnectTime}},
		{"One Service of %s endpoints", proxies, []Metric{WideStart, WideChange}},
		{"Steady changes among %s Services", proxies, []Metric{ChurnRate, ChurnMedian, ChurnTail, ChurnLate, ChurnCPU}},
		{"Beside an object at %s%% of its budget", largestOn(EdgelbNFTables, EdgelbIPTables), []Metric{UsualChange, UsualSlowest, WhileApplied, WhileMade, WhileChanged, WhileDeleted, SlowestRequest, Growth, Applied}},
		{"An object over its budget, at %s endpoints", []Subject{OverBudget}, []Metric{Refused}},
		{"Denying up to %s prefixes", proxies, []Metric{DeniedByService, DeniedByPool, DenialRequest, DeniedByOneMore, DeniedByNewList}},
		{"Idle with %s Services", append(slices.Clone(agents), Cluster), []Metric{IdleCPU, AuditCPU, IdleWrites}},
		{"Creating %s EdgeServices", []Subject{Cluster}, []Metric{Created, Announced}},
		{"Forwarding with %s other Services", paths, []Metric{Connections, Packets, Throughput, Latency, LatencyTail}},
		{"Replication with %s other Services", modes, []Metric{Replicated, Unreplicated}},
	} {
		for _, size := range r.sizes(t.columns...) {
			r.writeSection(&b, t, size)
		}
	}
	return b.String()
}

// A table is repeated for each size at which a column was measured.
type table struct {
	title   string
	rows    []Subject
	columns []Metric
}

const noSamples = "–"

func (r *Results) writeSection(b *strings.Builder, t table, size int) {
	header := []string{""}
	for _, metric := range t.columns {
		header = append(header, string(metric))
	}
	var rows [][]string
	for _, subject := range t.rows {
		row, measured := []string{string(subject)}, false
		for _, metric := range t.columns {
			cell := noSamples
			if s, found := r.find(metric, subject, size); found {
				cell, measured = s.cell(), true
			}
			row = append(row, cell)
		}
		if measured {
			rows = append(rows, row)
		}
	}
	writeTable(b, fmt.Sprintf(t.title, count(size)), header, rows)
}

func writeTable(b *strings.Builder, title string, header []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	fmt.Fprintf(b, "\n### %s\n\n", title)
	for _, row := range slices.Concat([][]string{header, slices.Repeat([]string{"---"}, len(header))}, rows) {
		fmt.Fprintf(b, "| %s |\n", strings.Join(row, " | "))
	}
}

func (s Series) cell() string {
	if len(s.Samples) == 1 {
		return figure(s.Samples[0])
	}
	return fmt.Sprintf("%s (%s–%s)", figure(s.Median()), figure(slices.Min(s.Samples)), figure(slices.Max(s.Samples)))
}

// figure keeps three significant digits, but all of the whole part and at most two decimals.
func figure(value float64) string {
	switch size := math.Abs(value); {
	case size == 0:
		return "0"
	case size >= 99.95:
		return grouped(int(math.Round(value)))
	case size >= 9.995:
		return fmt.Sprintf("%.1f", value)
	}
	return fmt.Sprintf("%.2f", value)
}

func grouped(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", grouped(n/1000), n%1000)
}

func count(n int) string {
	if n == 0 {
		return "no"
	}
	return grouped(n)
}
