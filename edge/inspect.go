package edge

import (
	"context"

	"github.com/edgelb/edgelb/edge/inspect"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// Inspect completes a question with the node's plan for the service, and answers it beside the agent's other work.
func (n *Node) Inspect(ctx context.Context, service model.Owner, action inspect.Action, question inspect.Question) (inspect.Answer, error) {
	planned := make(chan plan.ServicePlan, 1)
	n.Edit(func(c *Cluster) { planned <- c.ServicePlan(service) })
	select {
	case question.ServicePlan = <-planned:
	case <-ctx.Done():
		return inspect.Answer{}, ctx.Err()
	}
	question.Marks, question.FastPath = n.config.Plan.Marks, n.fastPath
	return action(ctx, question)
}
