package diagnose

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/edgelb/edgelb/cli/cluster"
	"github.com/edgelb/edgelb/edge/model"
)

// Rates are a service's, for a second, on all nodes that were asked.
type Rates struct {
	Kind        string  `json:"kind"`
	Namespace   string  `json:"namespace"`
	Name        string  `json:"name"`
	Connections float64 `json:"connectionsPerSecond"`
	PacketsIn   float64 `json:"packetsInPerSecond"`
	BytesIn     float64 `json:"bytesInPerSecond"`
	PacketsOut  float64 `json:"packetsOutPerSecond"`
	BytesOut    float64 `json:"bytesOutPerSecond"`
	// Denied and Limited are the packets that deniedSourceRanges and limits dropped.
	Denied  float64 `json:"deniedPerSecond"`
	Limited float64 `json:"limitedPerSecond"`
}

// Owner names the service.
func (r Rates) Owner() model.Owner {
	return model.Owner{Kind: model.Kind(r.Kind), ObjectName: model.ObjectName{Namespace: r.Namespace, Name: r.Name}}
}

func (r Rates) load() float64 { return r.PacketsIn + r.Denied + r.Limited }

type series struct {
	model.Owner
	name, direction, limit string
}

func (r *Rates) field(s series) *float64 {
	return map[[2]string]*float64{
		{"connections"}: &r.Connections, {"denied_packets"}: &r.Denied, {"limit_drops"}: &r.Limited,
		{"packets", "in"}: &r.PacketsIn, {"bytes", "in"}: &r.BytesIn, {"packets", "out"}: &r.PacketsOut, {"bytes", "out"}: &r.BytesOut,
	}[[2]string{s.name, s.direction}]
}

func serviceCounters(metrics cluster.Metrics) map[series]float64 {
	values := map[series]float64{}
	for _, name := range []string{"connections", "packets", "bytes", "denied_packets", "limit_drops"} {
		for _, metric := range metrics["edgelb_service_"+name+"_total"].GetMetric() {
			labels := map[string]string{}
			for _, label := range metric.GetLabel() {
				labels[label.GetName()] = label.GetValue()
			}
			owner := Rates{Kind: labels["kind"], Namespace: labels["namespace"], Name: labels["name"]}.Owner()
			values[series{owner, name, labels["direction"], labels["limit"]}] += metric.GetCounter().GetValue()
		}
	}
	return values
}

// ratesBetween compares two readings of the agents' metrics, and returns the busiest service first.
func ratesBetween(before, after map[string]cluster.Agent) []Rates {
	byService := map[model.Owner]Rates{}
	for name, agent := range after {
		earlier, seconds := serviceCounters(before[name].Metrics), max(agent.Read.Sub(before[name].Read), time.Millisecond).Seconds()
		for s, value := range serviceCounters(agent.Metrics) {
			rates := byService[s.Owner]
			rates.Kind, rates.Namespace, rates.Name = s.Kind.String(), s.Namespace, s.Name
			// A counter starts again when its rules are rewritten.
			if old, known := earlier[s]; known && value > old && rates.field(s) != nil {
				*rates.field(s) += (value - old) / seconds
			}
			byService[s.Owner] = rates
		}
	}
	return slices.SortedFunc(maps.Values(byService), func(a, b Rates) int {
		return cmp.Or(cmp.Compare(b.load(), a.load()), a.Owner().Compare(b.Owner()))
	})
}
