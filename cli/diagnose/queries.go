package diagnose

import (
	"maps"
	"slices"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/cli/cluster"
)

func (n *node) question(metrics bool) cluster.Question {
	return cluster.Question{Node: n.Name, Port: n.report.HTTPPort, Metrics: metrics, TakesQueries: slices.Contains(n.report.Features, v1alpha1.FeatureQueries)}
}

// EdgeQuestions asks every edge that is up, with its metrics.
func (v *View) EdgeQuestions() (questions []cluster.Question) {
	for _, n := range v.nodes() {
		if n.isEdge() && !n.down() {
			questions = append(questions, n.question(true))
		}
	}
	return questions
}

// unanswered returns a note for each reason why nodes gave no answer, and whether all of them failed.
func unanswered(answers cluster.Answers) (lines []string, all bool) {
	notes, failed := notebook{}, 0
	for _, name := range slices.Sorted(maps.Keys(answers)) {
		if why := answers[name].Error; why != "" {
			notes.add("no answer: "+why, name)
			failed++
		}
	}
	return notes.lines(), failed == len(answers)
}
