package diagnose

import (
	"cmp"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
)

const fastPathHeading = "FAST-PATH"

// fastPath is nil if the agent does not report, or has no fast path.
func (n *node) fastPath() *v1alpha1.FastPath {
	if n.silence() != nil {
		return nil
	}
	return n.report.FastPath
}

// fastPathFindings are doctor's alone: the rules go on forwarding, so no link of a service is broken.
func (n *node) fastPathFindings() []Finding {
	path := n.fastPath()
	if path == nil {
		return nil
	}
	finding := func(severity Severity, effect, fix string) []Finding {
		cause := effect + ": " + cmp.Or(path.Message, "the agent gives no reason")
		return []Finding{n.finding(severity, "FastPath"+string(path.Reason), "", cmp.Or(path.Fix, fix)).reported(cause, path.Fix)}
	}
	switch path.Reason {
	case v1alpha1.FastPathFailed:
		return finding(Broken, "the fast path was asked for and is off, so the rules forward all packets", "set agent.fastPath to auto or off")
	case v1alpha1.FastPathUnsupported:
		return finding(Warning, "the fast path is off, so the rules forward all packets", "set agent.fastPath to off, if the rules are fast enough")
	}
	return nil
}

// blamesFastPath reports whether a false condition only repeats the fast path's failure.
func (n *node) blamesFastPath(condition metav1.Condition) bool {
	path := n.fastPath()
	return path != nil && path.Reason == v1alpha1.FastPathFailed && condition.Message == path.Message
}

// fastPathText is a table's cell: the hook, and its share of the packets or why it is off.
func fastPathText(path *v1alpha1.FastPath) string {
	switch {
	case path == nil, path.Reason == v1alpha1.FastPathNotAnEdge:
		return "-"
	case path.Reason != v1alpha1.FastPathAttached:
		return fmt.Sprintf("%s (%s)", path.Hook, path.Reason)
	case path.Percent != nil:
		return fmt.Sprintf("%s (%d%%)", path.Hook, *path.Percent)
	}
	return path.Hook
}
