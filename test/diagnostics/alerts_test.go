package diagnostics

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/edgelb/edgelb/test/lab"
)

const (
	// ruleMinute is how long a minute of the alerts lasts here.
	ruleMinute    = 600 * time.Millisecond
	prometheusAt  = "127.0.0.1:9090"
	notAnswering  = "EdgelbServiceNotAnswering"
	notAnnounced  = "EdgelbServiceNotAnnounced"
	notReplicated = "EdgelbReplicationBroken"
)

// monitored is a site with a Prometheus that has the chart's alerts.
type monitored struct{ site }

func TestAlertsFireOnRealFaults(t *testing.T) {
	t.Parallel()
	m := monitored{site{lab.Start(t, lab.Options{NoPeers: true, FastPath: lab.FastPathAuto, Dataplanes: map[string]string{"edge2": lab.IPTables}})}}
	m.startPrometheus(t)
	m.PeerWithBFD(t)
	m.Apply(t, `{kind: EdgePool, metadata: {name: nftables}, spec: {addresses: [192.0.2.64/28], autoAssign: false, nodeSelector: {matchLabels: {kubernetes.io/hostname: edge1}}}}`)
	edge1, edge2, worker1 := m.Host("edge1"), m.Host("edge2"), m.Host("worker1")
	m.Pods(t, "walled", lab.Placement{"worker1": 1})
	m.Pods(t, "sound", lab.Placement{"worker2": 1})
	m.Pods(t, "sink", lab.Placement{"worker2": 1}).Pods()[0].Freeze()

	const walled, sound, udp = "backends: [{service: walled}]", "backends: [{service: sound}]", "ports: [{protocol: UDP, port: 80}]"
	send := func(protocol lab.Protocol, to lab.Addrs) {
		m.Client.KeepSending(t, lab.Requests{To: to.Port(80), Protocol: protocol, Timeout: 100 * time.Millisecond})
	}
	send(lab.TCP, m.Expose(t, "dnat", walled))
	direct := m.exposeOnEdge1(t, "direct", walled, "mode: Direct")
	send(lab.TCP, direct)
	send(lab.UDP, m.Expose(t, "dns", walled, udp))
	send(lab.TCP, m.Expose(t, "allowing", walled, "sourceRanges: ["+m.Client.V4.String()+"/32]"))
	// These must never be taken for broken, though only the first answers.
	send(lab.TCP, m.Expose(t, "sound", "limits: {newConnectionsPerSourcePerSecond: 5}"))
	send(lab.UDP, m.Expose(t, "syslog", "backends: [{service: sink}]", udp))
	send(lab.TCP, m.Expose(t, "denying", sound, "deniedSourceRanges: ["+m.Client.V4.String()+"]"))
	send(lab.TCP, m.Expose(t, "private", sound, "sourceRanges: [192.0.2.0/28]"))

	t.Run("all is well", func(t *testing.T) {
		m.awaitSeries(t, `sum by (name) (rate(edgelb_service_packets_total{direction="in"}[3s])) > 1`,
			"allowing", "direct", "dnat", "dns", "private", "sound", "syslog")
		m.awaitSeries(t, `sum by (name) (rate(edgelb_service_denied_packets_total[3s])) > 1`, "denying")
		m.awaitFiring(t)
		lab.Consistently(t, 10*ruleMinute, "no alert fires", func() error { return m.gives(firing) })
	})
	t.Run("the dashboard", m.testDashboard)
	t.Run("a worker's firewall drops the requests", func(t *testing.T) {
		m.wall(t, worker1, "chain through { type filter hook forward priority 0; drop; };")
		m.awaitFiring(t, notAnswering+" allowing", notAnswering+" direct", notAnswering+" dnat", notAnswering+" dns")
	})
	t.Run("an edge's firewall blocks replication", func(t *testing.T) {
		m.wall(t, edge2, "chain in { type filter hook input priority 0; ip saddr "+edge1.V4.String()+" tcp dport 8480 drop; };")
		m.awaitFiring(t, notReplicated+" edge1")
	})
	t.Run("a service's only edge loses its router", func(t *testing.T) {
		m.wall(t, edge1, "chain in { type filter hook input priority 0; tcp sport 179 drop; udp dport 3784 drop; };")
		m.awaitLoss(t, direct)
		m.awaitFiring(t, notAnnounced+" direct")
	})
}

// wall stands until the test ends, and then the alerts must end too.
func (m monitored) wall(t *testing.T, node *lab.Host, chain string) {
	t.Helper()
	node.NFT(t, "table inet wall { "+chain+" }")
	t.Cleanup(func() {
		node.NFT(t, "delete table inet wall")
		m.awaitFiring(t)
	})
}

// startPrometheus scrapes as the chart's ServiceMonitor does.
func (m monitored) startPrometheus(t *testing.T) {
	t.Helper()
	rules := regexp.MustCompile(`\b\d+[mh]\b`).ReplaceAllStringFunc(read(t, alertsFile), func(text string) string {
		d, err := time.ParseDuration(text)
		check(t, err)
		return fmt.Sprintf("%dms", int64(d.Minutes())*ruleMinute.Milliseconds())
	})
	var agents []string
	for _, node := range m.Nodes() {
		agents = append(agents, fmt.Sprintf(`{targets: ["%s"], labels: {node: %s}}`, node.Port(8481), node.Name))
	}
	config := fmt.Sprintf(`
global: {scrape_interval: %dms, evaluation_interval: %[1]dms}
rule_files: [%q]
scrape_configs:
- {job_name: edgelb-agent, honor_labels: true, static_configs: [%s]}
- {job_name: edgelb-operator, honor_labels: true, static_configs: [{targets: ["127.0.0.1:8482"], labels: {node: control}}]}
`, ruleMinute.Milliseconds(), m.WriteFile(t, "alerts.yaml", rules), strings.Join(agents, ", "))
	m.Control.Spawn(t, "prometheus", "prometheus", "--config.file="+m.WriteFile(t, "prometheus.yaml", config),
		"--storage.tsdb.path="+m.Dir+"/prometheus", "--web.listen-address="+prometheusAt)
}

type series struct {
	Metric map[string]string
	Value  [2]any // the time, and the value as text
}

func (s series) number() float64 {
	value, err := strconv.ParseFloat(fmt.Sprint(s.Value[1]), 64)
	if err != nil {
		return math.NaN()
	}
	return value
}

func (m monitored) query(expr string) ([]series, error) {
	status, body, err := m.Control.Fetch("http://" + prometheusAt + "/api/v1/query?query=" + url.QueryEscape(expr))
	if err != nil {
		return nil, err
	}
	if status != http.StatusOK {
		return nil, fmt.Errorf("%s: status %d: %s", expr, status, body)
	}
	var answer struct{ Data struct{ Result []series } }
	err = json.Unmarshal([]byte(body), &answer)
	return answer.Data.Result, err
}

// gives is nil if the query has just these series, each written as its labels' values.
func (m monitored) gives(expr string, want ...string) error {
	all, err := m.query(expr)
	var got []string
	for _, s := range all {
		var values []string
		for _, label := range slices.Sorted(maps.Keys(s.Metric)) {
			values = append(values, s.Metric[label])
		}
		got = append(got, strings.Join(values, " "))
	}
	if slices.Sort(got); err == nil && !slices.Equal(got, want) {
		return fmt.Errorf("it gives %q", got)
	}
	return err
}

func (m monitored) awaitSeries(t *testing.T, expr string, want ...string) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("%s gives %q", expr, want), func() error { return m.gives(expr, want...) })
}

// firing leaves out the other alerts, some of which a busy machine would raise.
const firing = `count by (alertname, name, node) (ALERTS{alertstate="firing", alertname=~"` + notAnswering + "|" + notAnnounced + "|" + notReplicated + `"})`

func (m monitored) awaitFiring(t *testing.T, want ...string) {
	t.Helper()
	m.awaitSeries(t, firing, want...)
}

func (m monitored) testDashboard(t *testing.T) {
	board := readDashboard(t)
	expand := strings.NewReplacer("$namespace", "default", "$service", ".*", "$__rate_interval", "1m").Replace
	labelValues := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`)
	offered := map[string][]string{"namespace": {"default"}, "service": {"allowing", "denying", "direct", "dnat", "dns", "private", "sound", "syslog"}}
	for _, variable := range board.Templating.List {
		if variable.Type == "query" {
			m.awaitSeries(t, expand(labelValues.ReplaceAllString(variable.Query, "count by ($2) ($1)")), offered[variable.Name]...)
		}
	}

	// What the lab is known to have, as a panel's greatest value.
	const sessions = 4
	known := map[string]float64{
		"Services not ready": 0, "BGP sessions up": sessions, "BGP sessions down": 0, "Nodes not programmed": 0, "Fullest pool": 1.0 / 16,
		"Ready endpoints": 1, "Endpoints that fail a health check": 0, "Announcing edges": 2, "Sessions up": 1, "Routes announced": 8,
		"Replication sessions missing": 0, "Unreachable nodes": 0,
	}
	// The rest must be above 0, but for these.
	mayBeZero := []string{"Replicated flows", "Replication lag", "Repairs and failures"}
	m.ApplyEdgeService(t, "private", "backends: [{service: sound}]", "sourceRanges: [192.0.2.0/27]") // a recent change, to be timed
	shown := func() error {
		var errs []error
		for _, panel := range board.Panels {
			for _, target := range panel.Targets {
				greatest, err := m.draw(expand(target.Expr), target.LegendFormat)
				want, isKnown := known[panel.Title]
				if err == nil && (isKnown && greatest != want || !isKnown && greatest == 0 && !slices.Contains(mayBeZero, panel.Title)) {
					err = fmt.Errorf("its greatest value is %v", greatest)
				}
				if err != nil {
					errs = append(errs, fmt.Errorf("%s: %w", panel.Title, err))
				}
			}
		}
		return errors.Join(errs...)
	}
	lab.Eventually(t, "each panel shows the lab", shown)

	m.Pods(t, "ailing", lab.Placement{"worker2": 2}).Pods()[0].SetHealth(http.StatusServiceUnavailable)
	m.Expose(t, "ailing", "healthCheck: {type: HTTP, path: /healthz, intervalMilliseconds: 250}")
	known["Endpoints that fail a health check"]++
	known["Routes announced"]++
	lab.Eventually(t, "the panels show one more service, with a pod that fails", shown)
}

// draw returns a query's greatest value, if each of its lines has a number and a legend of its own.
func (m monitored) draw(expr, legend string) (greatest float64, err error) {
	all, err := m.query(expr)
	if err == nil && len(all) == 0 {
		err = errors.New("it is empty")
	}
	drawn := map[string]bool{}
	for _, s := range all {
		name := legend
		for label, value := range s.Metric {
			name = strings.ReplaceAll(name, "{{"+label+"}}", value)
		}
		if value := s.number(); drawn[name] || strings.Contains(name, "{{") || math.IsNaN(value) || math.IsInf(value, 0) {
			return 0, fmt.Errorf("it draws %v as %q", s, name)
		}
		drawn[name], greatest = true, max(greatest, s.number())
	}
	return greatest, err
}
