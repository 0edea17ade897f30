package routing

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

const ipv6RetryEvery = 10 * time.Second

// ipv6State keeps IPv6 that cannot be set up from taking IPv4 down. One
// failure may be a race, and fails the call. From the second Sync on it does not.
type ipv6State struct {
	// err is the first failure since the last Sync began; earlier is the one before that Sync.
	err, earlier error
	retryAt      time.Time
}

func (s *ipv6State) beginSync() {
	if s.err == nil || s.earlier == nil { // the oldest cause stays, so that the status does not change with each try
		s.earlier = s.err
	}
	s.err, s.retryAt = nil, time.Now().Add(ipv6RetryEvery)
}

func (s *ipv6State) givenUp() bool { return s.err != nil && s.earlier != nil }

// excuse returns nil in place of a lasting failure in IPv6.
func (r *Router) excuse(family model.Family, err error) error {
	if err == nil || family != model.IPv6 {
		return err
	}
	if r.ipv6.err = cmp.Or(r.ipv6.err, err); r.ipv6.givenUp() {
		return nil
	}
	return err
}

// IPv6Error says why the Router goes on without IPv6, or returns "".
func (r *Router) IPv6Error() string {
	if !r.ipv6.givenUp() {
		return ""
	}
	return r.ipv6.earlier.Error()
}

// familiesOf leaves out IPv6 where the device is too small for it.
func (r *Router) familiesOf(device netlink.Link) []model.Family {
	return slices.DeleteFunc(slices.Clone(r.Families), func(f model.Family) bool { return f == model.IPv6 && device.Attrs().MTU < plan.MinIPv6MTU })
}

func (s setting) family() model.Family {
	if strings.HasPrefix(s.name, "ipv6/") {
		return model.IPv6
	}
	return model.IPv4
}
