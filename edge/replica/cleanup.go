package replica

import (
	"net/netip"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
)

// PodsInUse returns the pods that open flows still reach over edgelb's devices.
func PodsInUse(marks model.Marks) (map[netip.Addr]bool, error) {
	conn, err := conntrack.Open()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	pods := map[netip.Addr]bool{}
	err = conn.Dump(conntrack.Filter{}, func(e *conntrack.Entry) {
		if e.Mark&marks.Mask != 0 && e.Mark&marks.Masquerade == 0 && !isClosed(e) {
			pods[e.Reply.Source.Addr()] = true
		}
	})
	return pods, err
}

// Cleanup deletes the entries that replication may have put on this node:
// those of steered flows, and their secondary entries. It returns how many it deleted.
func Cleanup(marks model.Marks) (int, error) {
	return conntrack.DeleteWhere(func() func(*conntrack.Entry) bool {
		return func(e *conntrack.Entry) bool { return isSecondary(e) || hasSteerMark(e, marks) }
	})
}
