package cluster

import (
	"cmp"
	"context"
	"crypto/hpke"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/edge/inspect"
	"github.com/edgelb/edgelb/edge/model"
)

// watchDelay is how long an agent may take to hear of a query.
const watchDelay = 3 * time.Second

// Answers are by node. One that could not be had has only an Error.
type Answers map[string]inspect.Answer

// Query makes an EdgeQuery, fetches each agent's answer to it, and deletes it.
// The API server checks the user's rights and keeps the credential; agents see only the object.
func (c *Client) Query(ctx context.Context, service model.Owner, spec v1alpha1.EdgeQuerySpec, questions []Question) (Answers, error) {
	key, err := inspect.NewKey()
	if err != nil {
		return nil, err
	}
	spec.Kind, spec.Name, spec.PublicKey = service.Kind.String(), service.Name, key.PublicKey().Bytes()
	// Whoever guessed the name could use up an answer.
	query := &v1alpha1.EdgeQuery{ObjectMeta: metav1.ObjectMeta{Namespace: service.Namespace, Name: strings.ToLower(rand.Text())}, Spec: spec}
	switch err := c.objects.Create(ctx, query); {
	case apierrors.IsForbidden(err):
		return nil, fmt.Errorf("flows, sources and probes need the right to create edgequeries.edgelb.io in namespace %s: %w", service.Namespace, err)
	case meta.IsNoMatchError(err):
		return nil, errors.New("this cluster has no EdgeQuery resource: upgrade edgelb, with its CRDs")
	case err != nil:
		return nil, fmt.Errorf("create an EdgeQuery: %w", err)
	}
	defer func() { _ = c.objects.Delete(context.WithoutCancel(ctx), query) }() // else the operator does
	answers := askAll(ctx, c, questions, func(ctx context.Context, question Question, pod *corev1.Pod) inspect.Answer {
		return c.fetchAnswer(ctx, question, pod, query, key)
	})
	return answers, ctx.Err()
}

func (c *Client) fetchAnswer(ctx context.Context, question Question, pod *corev1.Pod, query *v1alpha1.EdgeQuery, key hpke.PrivateKey) (answer inspect.Answer) {
	if !question.TakesQueries {
		return inspect.Answer{Error: "its agent is too old for this; upgrade it"}
	}
	var body []byte
	var err error
	_ = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, watchDelay, true, func(context.Context) (bool, error) {
		body, err = c.get(ctx, question, pod, "queries", query.Namespace, query.Name)
		return !apierrors.IsNotFound(err), nil
	})
	if apierrors.IsNotFound(err) {
		return inspect.Answer{Error: "its agent has not seen the EdgeQuery; check its clock, and that it reaches the API server and may watch edgequeries"}
	} else if err != nil {
		why := unreached(question, pod, body, err)
		return inspect.Answer{Error: cmp.Or(why.Stopped, why.Unreadable)}
	}
	if err := answer.Open(key, body); err != nil {
		return inspect.Answer{Error: "its answer cannot be read: " + err.Error()}
	}
	return answer
}
