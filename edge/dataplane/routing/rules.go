package routing

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

const (
	// rulePriority is ahead of the main table, and of the rules that CNIs and VPNs add.
	rulePriority = 90
	// ruleProtocol is the only one whose rules systemd-networkd leaves in place.
	ruleProtocol = unix.RTPROT_KERNEL
)

type policyRule struct {
	family     model.Family
	mark, mask uint32
	table      int
}

func (r *Router) wantedRules(routes *plan.Routes) []policyRule {
	var wanted []policyRule
	for _, family := range r.Families {
		for _, table := range tables(routes) {
			mark := r.Marks.Steer()
			if table != SteerTable {
				mark = r.Marks.Return(model.EdgeID(table - SteerTable))
			}
			wanted = append(wanted, policyRule{family, r.Marks.Owned(mark), r.Marks.Owned(r.Marks.Mask), table})
		}
	}
	return wanted
}

// syncRules leaves the unwanted rules to pruneRules: packets have their marks until the back end has written.
func (r *Router) syncRules(routes *plan.Routes) error {
	missing := r.wantedRules(routes)
	r.unwantedRules = nil
	var err error
	for _, family := range r.Families {
		found, listErr := dump(func() ([]netlink.Rule, error) { return r.kernel.RuleList(netlinkFamily(family)) })
		if listErr != nil {
			return fmt.Errorf("list %s policy rules: %w", family, listErr)
		}
		for _, rule := range found {
			if !ownTable(rule.Table) {
				continue
			}
			if rule.Mask != nil && rule.Priority == rulePriority && rule.Protocol == ruleProtocol && !rule.Invert {
				if at := slices.Index(missing, policyRule{family, rule.Mark, *rule.Mask, rule.Table}); at >= 0 {
					missing = slices.Delete(missing, at, at+1)
					continue
				}
			}
			r.unwantedRules = append(r.unwantedRules, rule)
		}
	}
	for _, want := range missing {
		rule := netlink.NewRule()
		rule.Family, rule.Priority, rule.Protocol = netlinkFamily(want.family), rulePriority, ruleProtocol
		rule.Mark, rule.Mask, rule.Table = want.mark, &want.mask, want.table
		err = errors.Join(err, r.wrote(r.kernel.RuleAdd(rule), "add the policy rule for table %d", want.table))
	}
	return err
}

func (r *Router) pruneRules() (err error) {
	for _, rule := range r.unwantedRules {
		err = errors.Join(err, r.wrote(r.kernel.RuleDel(&rule), "delete a policy rule for table %d", rule.Table))
	}
	r.unwantedRules = nil
	return err
}
