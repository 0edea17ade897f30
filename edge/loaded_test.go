package edge

import (
	"slices"
	"testing"

	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

func TestAnEditIsLoadedOnceTheKernelHasIt(t *testing.T) {
	c := Cluster{Planner: plan.New(model.Config{}), revisions: newRevisionBook()}
	web, mail := model.Owner{ObjectName: model.ObjectName{Name: "web"}}, model.Owner{ObjectName: model.ObjectName{Name: "mail"}}
	planned := true
	isPlanned := func(model.Owner) bool { return planned }
	edit := func(owner model.Owner, revision model.Revision, generation dataplane.Generation) {
		c.SetEdgeService(owner, &model.EdgeService{}, revision)
		c.revisions.note(generation, false, isPlanned)
	}
	expect := func(when string, kernel dataplane.State, problems []model.Problem, want ...model.Revision) {
		t.Helper()
		if got := c.revisions.load(kernel, problems); !slices.Equal(got, want) {
			t.Errorf("%s: loaded %v, want %v", when, got, want)
		}
	}
	writingWeb := func(generation dataplane.Generation) dataplane.State {
		return dataplane.State{Generation: generation, Pending: []dataplane.Pending{{ServiceAddress: plan.ServiceAddress{Owner: web}}}}
	}

	edit(web, 10, 1)
	edit(mail, 20, 2)
	expect("before any write", dataplane.State{}, nil)
	expect("while web is written", writingWeb(2), nil, 20)
	expect("after that", dataplane.State{Generation: 2}, nil, 10, 20)
	expect("while web's endpoints are written", writingWeb(3), nil, 10, 20)
	edit(mail, 21, 4)
	expect("after an edit", dataplane.State{Generation: 4}, nil, 10, 21)
	planned = false
	edit(mail, 22, 4)
	expect("while a large edit is planned", dataplane.State{Generation: 4}, nil, 10, 21)
	planned = true
	edit(mail, 21, 4)
	c.revisions.note(4, true, isPlanned)
	expect("with web refused", dataplane.State{Generation: 4}, []model.Problem{{Owner: web, Blocking: true}}, 21)
}
