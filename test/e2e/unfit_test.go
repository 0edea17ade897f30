package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/test/lab"
)

// What a node cannot do costs only the services that need it. test/kernel leaves out real modules.
func TestUnfitNodes(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, lab.Options{Nodes: []string{"edge1", "worker1"}, Extra: []string{lab.Stranger}})
	s := unfitScene{Lab: l, edge: l.Host("edge1"), refusals: filepath.Join(t.TempDir(), "refusals")}
	s.pods, s.plain = exposePods(t, l, "plain", lab.Placement{"worker1": 1})
	s.refuse(t)
	s.edge.Agent.Wrap(t, "nft", `case "$*" in *--version* | *-V*) exec "$REAL" "$@" ;; esac
		rules=$(cat)
		if printf '%s\n' "$rules" | grep -q -f `+s.refusals+`; then echo "Error: Could not process rule: No such file or directory" >&2; exit 1; fi
		printf '%s\n' "$rules" | "$REAL" "$@"`)

	t.Run("a missing module", s.missingModule)
	t.Run("a refused rule", s.refusedRule)
	t.Run("an edit that is not loaded", s.editNotLoaded)
	t.Run("a stored address that is the API server's", s.storedVitalAddress)
	t.Run("an uplink too narrow for IPv6", s.narrowUplink)
}

type unfitScene struct {
	*lab.Lab
	edge  *lab.Host
	pods  *lab.Service
	plain lab.Addrs
	// refusals is a file of the patterns that the edge's kernel seems to refuse.
	refusals string
}

const toPlain = "backends: [{service: plain}]"

func (s unfitScene) refuse(t *testing.T, patterns ...string) {
	t.Helper()
	if err := os.WriteFile(s.refusals, []byte(strings.Join(patterns, "\n")), 0o600); err != nil {
		t.Fatal(err)
	}
}

func (s unfitScene) restartEdge(t *testing.T) {
	s.edge.Agent.Restart(t)
	s.edge.AwaitAgent(t)
}

func (s unfitScene) onlyForTheClient() string {
	return fmt.Sprintf(`sourceRanges: ["%s/32", "%s/128"]`, s.Client.V4, s.Client.V6)
}

// takesChanges shuts the stranger out of the plain service, and lets it in again.
func (s unfitScene) takesChanges(t *testing.T) {
	t.Helper()
	s.Expose(t, "plain", s.onlyForTheClient())
	turnsAwayTheStranger(t, s.Lab, s.plain)
	exposeService(t, s.Lab, s.pods)
}

func (s unfitScene) missingModule(t *testing.T) {
	s.refuse(t, "rule ip6 .*synproxy", "ct count")
	s.restartEdge(t)
	defer s.restartEdge(t)
	defer s.refuse(t)

	s.ApplyEdgeService(t, "proxied", toPlain, "limits: {synProxy: true}")
	s.ApplyEdgeService(t, "capped", toPlain, "limits: {connectionsPerSource: 100}")
	defer s.Delete(t, "EdgeService", "proxied")
	defer s.Delete(t, "EdgeService", "capped")

	s.AwaitCondition(t, "EdgeService", "proxied", "Programmed", metav1.ConditionFalse, "nft_synproxy")
	s.AwaitCondition(t, "EdgeService", "capped", "Programmed", metav1.ConditionFalse, "nft_connlimit")
	proxied := s.Addresses(t, "proxied")
	awaitOnly(t, s.Lab, lab.Addrs{V4: proxied.V4}, s.pods.Pods()...)
	turnsAwayTheStranger(t, s.Lab, s.Addresses(t, "capped"), lab.Addrs{V6: proxied.V6})
	s.takesChanges(t)
	lab.Eventually(t, "doctor names the modules", func() error {
		if out, _ := s.Control.Try(lab.Binary(t), "doctor"); !strings.Contains(out, "nft_synproxy") || !strings.Contains(out, "nft_connlimit") {
			return fmt.Errorf("it says:\n%s", out)
		}
		return nil
	})
}

func (s unfitScene) refusedRule(t *testing.T) {
	s.refuse(t, "rate over 777/")
	s.ApplyEdgeService(t, "odd", toPlain, "limits: {newConnectionsPerSourcePerSecond: 777}")
	defer s.Delete(t, "EdgeService", "odd")

	s.AwaitCondition(t, "EdgeService", "odd", "Programmed", metav1.ConditionFalse, "Could not process rule")
	s.takesChanges(t)

	s.refuse(t)
	s.AwaitCondition(t, "EdgeService", "odd", "Ready", metav1.ConditionTrue, "")
	awaitOnly(t, s.Lab, s.Addresses(t, "odd"), s.pods.Pods()...)
}

func (s unfitScene) editNotLoaded(t *testing.T) {
	s.refuse(t, ".")
	s.ApplyEdgeService(t, "plain", s.onlyForTheClient())

	s.AwaitCondition(t, "EdgeNode", s.edge.Name, "Ready", metav1.ConditionFalse, "")
	s.AwaitCondition(t, "EdgeService", "plain", "Programmed", metav1.ConditionFalse, "")
	s.Host(lab.Stranger).Get(s.plain.Port(80), 4).AllAnswered(t) // which is why

	s.refuse(t)
	s.AwaitCondition(t, "EdgeService", "plain", "Programmed", metav1.ConditionTrue, "")
	turnsAwayTheStranger(t, s.Lab, s.plain)
	exposeService(t, s.Lab, s.pods)
}

// An older operator may have given it out.
func (s unfitScene) storedVitalAddress(t *testing.T) {
	api := s.APIAddress()
	s.Expose(t, "stored", toPlain)
	s.Operator.Stop(t)
	defer s.Operator.Start(t)
	defer s.Delete(t, "EdgeService", "stored")
	var service v1alpha1.EdgeService
	s.Get(t, "stored", &service)
	service.Status.Addresses[0].IP = v1alpha1.IPAddress(api.Addr().String())
	if err := s.Kube.Status().Update(t.Context(), &service); err != nil {
		t.Fatal(err)
	}

	lab.Eventually(t, "the edge says why it leaves the address alone", func() error {
		status, err := s.Kubectl("", "get", "edgenode", s.edge.Name, "--output=jsonpath={.status.problems}")
		if err == nil && !strings.Contains(status, "API server") {
			err = fmt.Errorf("its problems are %s", status)
		}
		return err
	})
	s.restartEdge(t)
	for _, host := range []*lab.Host{s.edge, s.Host("worker1"), s.pods.Pods()[0].Host} {
		conn, err := host.Open(lab.Requests{To: api, Timeout: 5 * time.Second})
		if err != nil {
			t.Fatalf("%s has lost the API server: %v", host, err)
		}
		_ = conn.Close()
	}
}

func (s unfitScene) narrowUplink(t *testing.T) {
	for _, node := range s.Nodes() {
		node.IP(t, "link set eth0 mtu 1280")
		s.Router.IP(t, "link set "+node.Name+" mtu 1280")
	}
	s.AwaitCondition(t, "EdgeService", "plain", "Programmed", metav1.ConditionFalse, "too little for IPv6")
	s.restartEdge(t)

	addrs := s.Expose(t, "narrow", toPlain, "ipFamilies: [IPv4]")
	awaitOnly(t, s.Lab, addrs, s.pods.Pods()...)
	awaitOnly(t, s.Lab, lab.Addrs{V4: s.plain.V4}, s.pods.Pods()...)
	if err := s.Client.Download(addrs.Port(80), 64<<10); err != nil {
		t.Error(err)
	}
}
