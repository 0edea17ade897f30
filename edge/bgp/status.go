package bgp

import (
	"cmp"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// report is the raw material of a SessionStatus.
type report struct {
	address netip.Addr
	state   State
	routes  []netip.Prefix
	// trouble is about BGP, and takes precedence over bfdTrouble.
	trouble, bfdTrouble string
	bfd                 string
}

// reporter holds a peer's status, and tells of real changes only.
type reporter struct {
	log     *slog.Logger
	changed func()

	mu     sync.Mutex
	report report
	status SessionStatus
}

func (r *reporter) get() SessionStatus {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.status
}

func (r *reporter) update(edit func(*report)) {
	r.mu.Lock()
	edit(&r.report)
	old := r.status
	status := SessionStatus{
		Name:      old.Name,
		Address:   r.report.address,
		State:     r.report.state,
		Since:     old.Since,
		Routes:    r.report.routes,
		LastError: cmp.Or(r.report.trouble, r.report.bfdTrouble),
		BFD:       r.report.bfd,
	}
	if status.State != old.State {
		status.Since = time.Now()
	}
	r.status = status
	r.mu.Unlock()

	switch {
	case status.LastError != old.LastError && status.LastError != "":
		r.log.Warn("BGP session has trouble", "router", status.Address, "state", status.State, "cause", status.LastError)
	case status.State != old.State:
		r.log.Info("BGP session changed state", "router", status.Address, "state", status.State)
	case status.Address == old.Address && status.BFD == old.BFD && status.LastError == old.LastError &&
		slices.Equal(status.Routes, old.Routes):
		return
	}
	r.changed()
}
