package diagnose

import (
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/cli/cluster"
)

// movingView has a service that is leaving 192.0.2.1 for 203.0.113.1. Both edges announce both.
func movingView() *View {
	v := soundView()
	for i := range 2 {
		report := &v.EdgeNodes[i].Status
		report.Announced, report.Features = []string{"192.0.2.1", "203.0.113.1"}, []v1alpha1.Feature{v1alpha1.FeatureDeniedSourceRanges}
	}
	v.Pools = []v1alpha1.EdgePool{
		{ObjectMeta: metav1.ObjectMeta{Name: "old"}, Spec: v1alpha1.EdgePoolSpec{Addresses: []v1alpha1.PoolEntry{"192.0.2.0/24"}}},
		{ObjectMeta: metav1.ObjectMeta{Name: "new"}, Spec: v1alpha1.EdgePoolSpec{Addresses: []v1alpha1.PoolEntry{"203.0.113.0/24"}}},
	}
	web := metav1.ObjectMeta{Namespace: "shop", Name: "web", Labels: map[string]string{discoveryv1.LabelServiceName: "web"}}
	v.Services = []corev1.Service{{ObjectMeta: web}}
	v.EdgeServices = []v1alpha1.EdgeService{{
		ObjectMeta: web,
		Spec:       v1alpha1.EdgeServiceSpec{Mode: v1alpha1.ModeDNAT, Backends: []v1alpha1.Backend{{Service: "web"}}},
		Status: v1alpha1.EdgeServiceStatus{
			Addresses: []v1alpha1.AllocatedAddress{{IP: "203.0.113.1", Pool: "new"}},
			RetiringAddresses: []v1alpha1.RetiringAddress{{
				AllocatedAddress: v1alpha1.AllocatedAddress{IP: "192.0.2.1", Pool: "old"}, Until: metav1.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC),
			}},
		},
	}}
	return v
}

func TestExplainShowsDenialsAndRetiringAddresses(t *testing.T) {
	deny := func(own, byOldPool []v1alpha1.SourceRange) func(*View) {
		return func(v *View) {
			v.EdgeServices[0].Spec.DeniedSourceRanges, v.Pools[0].Spec.DeniedSourceRanges = own, byOldPool
		}
	}
	type list = []v1alpha1.SourceRange
	for name, row := range map[string]struct {
		edit         func(*View)
		want, absent string
	}{
		"a retiring address": {deny(nil, nil), "192.0.2.1, from pool old retiring: it answers until 2030-01-02T03:04:05Z", "denie"},
		"the service's list": {deny(list{" 198.51.100.66", "198.18.0.9/15"}, nil), "denied 198.51.100.66/32, 198.18.0.0/15", "too old"},
		"a pool's list":      {deny(nil, list{"198.51.100.66", "::/0"}), "05Z the pool denies 2 source ranges", "every source"},
		"both cover all":     {deny(list{"0.0.0.0/1"}, list{"128.0.0.0/1"}), "all traffic to 192.0.2.1 is dropped", "to 203.0.113.1 is dropped"},
		"counted drops": {func(v *View) {
			deny(nil, list{"198.51.100.66"})(v)
			parser := expfmt.NewTextParser(model.UTF8Validation)
			metrics, _ := parser.TextToMetricFamilies(strings.NewReader("# TYPE edgelb_service_denied_packets_total counter\n" +
				`edgelb_service_denied_packets_total{kind="EdgeService",namespace="shop",name="web"} 7` + "\n"))
			v.Agents["e0"] = cluster.Agent{Metrics: metrics}
		}, "OUT DENIED e0 0 0 packets, 0 B 0 packets, 0 B 7 packets", "no packet has reached"},
		"a released edge": {func(v *View) {
			deny(nil, list{"198.51.100.66"})(v)
			v.EdgeNodes[1].Status.Features = nil
		}, "edge e1 cause: the agent is too old to enforce deniedSourceRanges", "every source"},
	} {
		t.Run(name, func(t *testing.T) {
			v := movingView()
			row.edit(v)
			query, _ := ParseQuery("192.0.2.1", "")
			found, err := v.Find(query)
			if err != nil {
				t.Fatal(err)
			}
			var text strings.Builder
			_ = Explanations{[]*Explanation{Explain(v, found[0])}}.WriteText(&text)
			if got := strings.Join(strings.Fields(text.String()), " "); !strings.Contains(got, row.want) || strings.Contains(got, row.absent) {
				t.Errorf("want %q and no %q in\n%s", row.want, row.absent, &text)
			}
		})
	}
}
