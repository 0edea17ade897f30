package routing

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/edgelb/edgelb/edge/plan"
)

// rulePriority is ahead of the main table, and of the rules that CNIs and VPNs add.
const rulePriority = 90

type policyRule struct {
	family     plan.Family
	mark, mask uint32
	table      int
}

func (r *Router) wantedRules(routes *plan.Routes) []policyRule {
	var wanted []policyRule
	for _, family := range r.Families {
		for _, table := range tables(routes) {
			mark := r.Marks.Steer()
			if table != SteerTable {
				mark = r.Marks.Return(plan.EdgeID(table - SteerTable))
			}
			wanted = append(wanted, policyRule{family, mark, r.Marks.Mask, table})
		}
	}
	return wanted
}

func (r *Router) syncRules(routes *plan.Routes) error {
	missing := r.wantedRules(routes)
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
			if rule.Mask != nil && rule.Priority == rulePriority && !rule.Invert {
				if at := slices.Index(missing, policyRule{family, rule.Mark, *rule.Mask, rule.Table}); at >= 0 {
					missing = slices.Delete(missing, at, at+1)
					continue
				}
			}
			err = errors.Join(err, r.wrote(r.kernel.RuleDel(&rule), "delete a policy rule for table %d", rule.Table))
		}
	}
	for _, want := range missing {
		rule := netlink.NewRule()
		rule.Family, rule.Priority, rule.Protocol = netlinkFamily(want.family), rulePriority, protocol
		rule.Mark, rule.Mask, rule.Table = want.mark, &want.mask, want.table
		err = errors.Join(err, r.wrote(r.kernel.RuleAdd(rule), "add the policy rule for table %d", want.table))
	}
	return err
}
