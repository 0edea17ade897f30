package edge

import (
	"time"

	"github.com/edgelb/edgelb/edge/advertise"
)

// noticeDelay lets edges that are stopped together hear of each other, so that none counts on another.
const noticeDelay = 200 * time.Millisecond

// covered reports, once the loops have ended, whether other edges would carry all of this one's traffic.
func (f *failover) covered() bool {
	check := func() bool {
		view := f.view.Load()
		if view == nil {
			return false
		}
		in, _ := f.observe(view, time.Now())
		return advertise.Covered(in, f.routes)
	}
	if !f.announcer.MayShortenRestart() || !check() {
		return false
	}
	if f.replicator != nil {
		f.replicator.Retire()
		time.Sleep(noticeDelay)
	}
	return check()
}
