package agent

import (
	"log/slog"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/controllers/loadbalancer"
	"github.com/edgelb/edgelb/edge/model"
)

func decode[T any](t *testing.T, text string) *T {
	t.Helper()
	var value T
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return &value
}

func TestAServiceIsJoinedWithItsGrant(t *testing.T) {
	web := model.ObjectName{Namespace: "shop", Name: "web"}
	const metadata = "metadata: {namespace: shop, name: web, uid: u}, "
	service := func(kind, reason, message string) func(*serviceJoin) {
		return func(j *serviceJoin) {
			j.setService(decode[corev1.Service](t, "{"+metadata+"spec: {type: "+kind+`, ports: [{port: 80}]}, status: {
				loadBalancer: {ingress: [{ip: 192.0.2.1, ports: [{port: 80}]}]},
				conditions: [{type: edgelb.io/Accepted, status: "True", reason: `+reason+", message: '"+message+"'}]}}"))
		}
	}
	grant := func(pool string) func(*serviceJoin) {
		return func(j *serviceJoin) {
			j.setGrant(decode[v1alpha1.EdgeGrant](t, "{"+metadata+"spec: {serviceUID: u, addresses: [{ip: 192.0.2.1, pool: "+pool+"}]}}"))
		}
	}
	const message = `granted from pools "old", for requested pool "" and sharing key ""`
	granted, removed := service("LoadBalancer", "Granted", message), func(j *serviceJoin) { j.removeService(web) }
	for name, row := range map[string]struct {
		events []func(*serviceJoin)
		// pools has one word for each time that the Service is passed on.
		pools         string
		warns, isGone bool
	}{
		"the grant comes first":    {events: []func(*serviceJoin){grant("a"), granted}, pools: "a"},
		"the Service comes first":  {events: []func(*serviceJoin){granted, grant("a"), grant("a"), grant("b")}, pools: "old a b"},
		"the grant is deleted":     {events: []func(*serviceJoin){grant("a"), granted, func(j *serviceJoin) { j.removeGrant(web) }}, pools: "a old"},
		"0.1 leads again":          {events: []func(*serviceJoin){grant("a"), granted, service("LoadBalancer", "Accepted", message)}, pools: "a old"},
		"the terms are lost":       {events: []func(*serviceJoin){service("LoadBalancer", "Accepted", "reworded")}, warns: true},
		"a late grant of a former": {events: []func(*serviceJoin){granted, service("ClusterIP", "Granted", message), grant("a")}, pools: "old none"},
		"a late grant of a gone":   {events: []func(*serviceJoin){granted, removed, grant("a")}, pools: "old none", isGone: true},
	} {
		var log strings.Builder
		var pools []string
		config := Config{Log: slog.New(slog.NewTextHandler(&log, nil)), Class: loadbalancer.Class{Classless: true}}
		j := newServiceJoin(config, func(_ model.ObjectName, _ *model.Service, edgeSide *model.EdgeService, _ model.Revision) {
			if edgeSide == nil {
				pools = append(pools, "none")
			} else {
				pools = append(pools, edgeSide.Addresses[0].Pool)
			}
		})

		for _, event := range row.events {
			event(j)
		}

		if got := strings.Join(pools, " "); got != row.pools || strings.Contains(log.String(), "cannot be read") != row.warns {
			t.Errorf("%s: pools %q, want %q; log %q", name, got, row.pools, log.String())
		}
		if uid, exists := j.uid(web); exists == row.isGone || exists && uid != "u" {
			t.Errorf("%s: UID %q, exists: %t", name, uid, exists)
		}
	}
}
