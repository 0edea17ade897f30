package lab

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/edgelb/edgelb/api/v1alpha1"
)

// Peer applies an EdgePeer for one edge, whose spec is the given lines of YAML,
// and deletes it when the test ends. The ASNs default to the lab's.
func (h *Host) Peer(t T, name string, spec ...string) {
	t.Helper()
	if !strings.Contains(strings.Join(spec, ""), "localASN:") {
		spec = append(spec, fmt.Sprintf("asn: %d, localASN: %d", RouterASN, EdgeASN))
	}
	h.lab.Apply(t, fmt.Sprintf(`{kind: EdgePeer, metadata: {name: %s, labels: {name: %[1]s}},
		spec: {nodeSelector: {matchLabels: {kubernetes.io/hostname: %s}}, %s}}`, name, h.Name, strings.Join(spec, ", ")))
	t.Cleanup(func() { h.lab.Delete(t, "EdgePeer", name) })
}

// AwaitSession waits until the edge's EdgeNode shows a session to the peer that is as wanted.
func (h *Host) AwaitSession(t T, peer, what string, wanted func(v1alpha1.Session) bool) (found v1alpha1.Session) {
	t.Helper()
	Eventually(t, fmt.Sprintf("%s's session to %s %s", h, peer, what), func() error {
		var node v1alpha1.EdgeNode
		if err := h.lab.Kube.Get(context.Background(), key(h.Name), &node); err != nil {
			return err
		}
		sessions := node.Status.Sessions
		i := slices.IndexFunc(sessions, func(s v1alpha1.Session) bool { return s.Peer == peer && wanted(s) })
		if i < 0 {
			return fmt.Errorf("its sessions are %+v", sessions)
		}
		found = sessions[i]
		return nil
	})
	return found
}

// AwaitBFD waits until the edge has BGP and BFD up with the peer.
func (h *Host) AwaitBFD(t T, peer string) {
	t.Helper()
	h.AwaitSession(t, peer, "has BFD up", func(s v1alpha1.Session) bool {
		return s.State == v1alpha1.SessionEstablished && s.BFD == "Up"
	})
}

// AwaitSessionError waits until the edge's session to the peer is down, with the text in its last error.
func (h *Host) AwaitSessionError(t T, peer, text string) {
	t.Helper()
	h.AwaitSession(t, peer, fmt.Sprintf("is down with %q", text), func(s v1alpha1.Session) bool {
		return s.State != v1alpha1.SessionEstablished && strings.Contains(s.LastError, text)
	})
}
