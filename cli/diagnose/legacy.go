package diagnose

import (
	"fmt"
	"strings"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/edge/hostcheck"
)

// withFields returns a status with the fields that agents of 0.1 lack, taken from their
// messages. Those agents' wording can change no more, and no other message is parsed.
func withFields(stored v1alpha1.EdgeNodeStatus) v1alpha1.EdgeNodeStatus {
	if stored.Settings != nil {
		return stored
	}
	status := *stored.DeepCopy()
	status.Fixes = v1alpha1.Fixes{}
	for _, condition := range status.Conditions {
		_, fix := splitLegacy(condition.Message)
		status.Fixes.Set(condition.Type, fix)
	}
	for i, problem := range status.Problems {
		_, status.Problems[i].Fix = splitLegacy(problem.Message)
	}
	for i, session := range status.Sessions {
		_, status.Sessions[i].Fix = splitLegacy(session.LastError)
	}
	for i := range status.Checks {
		check := &status.Checks[i]
		check.Unchecked = strings.HasPrefix(check.Message, "not checked: ")
		if !check.OK && check.Fix == "" {
			check.Message, check.Fix = splitLegacy(check.Message)
		}
		if check.Name != hostcheck.Settings {
			continue
		}
		var s v1alpha1.AgentSettings
		if _, err := fmt.Sscanf(check.Message, "--tunnel-port=%d --hash-seed=%v --replication-port=%d", &s.TunnelPort, &s.HashSeed, &s.ReplicationPort); err != nil {
			check.Unchecked, check.Message = true, fmt.Sprintf("not checked: cannot read %q: %v", check.Message, err)
		} else {
			status.Settings = &s
		}
	}
	return status
}

func splitLegacy(message string) (cause, fix string) {
	if at := strings.LastIndex(message, "; "); at >= 0 {
		return message[:at], message[at+2:]
	}
	return message, ""
}
