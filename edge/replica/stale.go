// Package replica looks after conntrack: it removes stale entries, and copies
// flows among the edges so that any of them can carry any flow.
package replica

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// Current is a frontend with the endpoints that its flows may still use.
type Current struct {
	plan.FrontendKey
	// EndPort, if not zero, makes this the range Port to EndPort.
	EndPort uint16
	// Endpoints with port 0 are valid on any port.
	Endpoints []netip.AddrPort
}

// DropStale deletes the entries that would keep a client of these frontends
// away from their endpoints: those of UDP flows, and of connection attempts
// never answered, that lead anywhere else. It returns how many it deleted.
func DropStale(frontends []Current) (int, error) {
	if len(frontends) == 0 {
		return 0, nil
	}
	return deleteWhere(indexFrontends(frontends).isStale)
}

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
// those of steered flows, and their shadows. It returns how many it deleted.
func Cleanup(marks model.Marks) (int, error) {
	return deleteWhere(func(e *conntrack.Entry) bool {
		return isShadow(e) || hasSteerMark(e, marks)
	})
}

func deleteWhere(doomed func(*conntrack.Entry) bool) (int, error) {
	conn, err := conntrack.Open()
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	var batch conntrack.Batch
	err = conn.Dump(conntrack.Filter{}, func(e *conntrack.Entry) {
		if doomed(e) {
			batch.Delete(e)
		}
	})
	if err != nil {
		return 0, err
	}
	deleted := batch.Len()
	var refused error
	err = conn.Run(&batch, func(_ int, _ *conntrack.Entry, err error) {
		deleted--
		if !errors.Is(err, syscall.ENOENT) {
			refused = fmt.Errorf("delete a conntrack entry: %w", err)
		}
	})
	return deleted, errors.Join(err, refused)
}

// frontendIndex holds single ports under their key, and ranges under port 0.
type frontendIndex map[plan.FrontendKey][]indexedFrontend

type indexedFrontend struct {
	first, last uint16
	endpoints   []netip.AddrPort // sorted
}

func indexFrontends(frontends []Current) frontendIndex {
	index := make(frontendIndex, len(frontends))
	for _, f := range frontends {
		key := f.FrontendKey
		if f.EndPort != 0 {
			key.Port = 0
		}
		endpoints := slices.SortedFunc(slices.Values(f.Endpoints), netip.AddrPort.Compare)
		index[key] = append(index[key], indexedFrontend{f.Port, max(f.Port, f.EndPort), endpoints})
	}
	return index
}

func (index frontendIndex) isStale(e *conntrack.Entry) bool {
	switch protocol := e.Original.Protocol; {
	case protocol == model.UDP:
	case e.Status&conntrack.SeenReply != 0, protocol == model.TCP && e.State != conntrack.SynSent:
		return false
	}
	to := e.Original.Destination
	covered := false
	for _, port := range [...]uint16{to.Port(), 0} {
		for _, f := range index[plan.FrontendKey{Address: to.Addr(), Protocol: e.Original.Protocol, Port: port}] {
			if to.Port() < f.first || to.Port() > f.last {
				continue
			}
			if f.has(e.Reply.Source) || f.has(netip.AddrPortFrom(e.Reply.Source.Addr(), 0)) {
				return false
			}
			covered = true
		}
	}
	return covered
}

func (f indexedFrontend) has(endpoint netip.AddrPort) bool {
	_, found := slices.BinarySearchFunc(f.endpoints, endpoint, netip.AddrPort.Compare)
	return found
}
