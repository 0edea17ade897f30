package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	askTimeout   = 6 * time.Second
	parallelAsks = 32
)

// Agent is what asking a node's agent gave. Its zero value stands for one that was not asked.
type Agent struct {
	// Stopped, if set, is the evidence that the agent does not run.
	Stopped string
	// Unreadable, if set, says why it could not be asked. It may well be running.
	Unreadable string
	// Metrics is nil unless they were asked for and read.
	Metrics Metrics
	// Read is when they came.
	Read time.Time
}

// Question is one agent to ask.
type Question struct {
	Node string
	Port int32
	// Metrics asks for them, and not just for a sign of life.
	Metrics bool
	// TakesQueries is false of an agent of the first release.
	TakesQueries bool
}

// AskAgents goes through the API server's proxy: for the agent's pod, or for
// the node if no pod is known, as when the agent runs as a system service.
func (c *Client) AskAgents(ctx context.Context, questions []Question) map[string]Agent {
	return askAll(ctx, c, questions, c.ask)
}

func askAll[Answer any](ctx context.Context, c *Client, questions []Question, ask func(context.Context, Question, *corev1.Pod) Answer) map[string]Answer {
	pods := c.agentPods(ctx)
	answers := make([]Answer, len(questions))
	var group errgroup.Group
	group.SetLimit(parallelAsks)
	for i, question := range questions {
		group.Go(func() error { answers[i] = ask(ctx, question, pods[question.Node]); return nil })
	}
	_ = group.Wait() // failures are answers
	byNode := map[string]Answer{}
	for i, question := range questions {
		byNode[question.Node] = answers[i]
	}
	return byNode
}

func (c *Client) agentPods(ctx context.Context) map[string]*corev1.Pod {
	var list corev1.PodList
	// Without the right to list pods, the nodes' proxy is left to try.
	_ = c.objects.List(ctx, &list, client.MatchingLabels{"app.kubernetes.io/name": "edgelb", "app.kubernetes.io/component": "agent"})
	pods := map[string]*corev1.Pod{}
	for i := range list.Items {
		// Only a pod on the host's network can speak for the node.
		if pod := &list.Items[i]; pod.Spec.HostNetwork && (pods[pod.Spec.NodeName] == nil || notRunning(pod) == "") {
			pods[pod.Spec.NodeName] = pod
		}
	}
	return pods
}

func notRunning(pod *corev1.Pod) string {
	for _, container := range pod.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil {
			return fmt.Sprintf("pod %s/%s is in %s", pod.Namespace, pod.Name, waiting.Reason)
		} else if ended := container.State.Terminated; ended != nil {
			return fmt.Sprintf("pod %s/%s exited with code %d", pod.Namespace, pod.Name, ended.ExitCode)
		}
	}
	if pod.Status.Phase != corev1.PodRunning {
		return fmt.Sprintf("pod %s/%s is %s", pod.Namespace, pod.Name, pod.Status.Phase)
	}
	return ""
}

func (c *Client) ask(ctx context.Context, question Question, pod *corev1.Pod) Agent {
	if pod != nil {
		// kubelet's word saves a request for each node of a large cluster.
		if evidence := notRunning(pod); evidence != "" || !question.Metrics {
			return Agent{Stopped: evidence}
		}
	}
	if question.Port == 0 {
		return Agent{}
	}
	path := "livez"
	if question.Metrics {
		path = "metrics"
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	switch body, err := c.get(ctx, question, pod, path); {
	case err != nil:
		return unreached(question, pod, body, err)
	case question.Metrics:
		return parseMetrics(body)
	}
	return Agent{}
}

func (c *Client) get(ctx context.Context, question Question, pod *corev1.Pod, path ...string) ([]byte, error) {
	request, name := c.core.Get(), question.Node
	if pod != nil {
		request, name = request.Namespace(pod.Namespace), pod.Name
	}
	return request.Resource(proxied(pod)).Name(fmt.Sprintf("http:%s:%d", name, question.Port)).SubResource("proxy").Suffix(path...).MaxRetries(0).DoRaw(ctx)
}

func proxied(pod *corev1.Pod) string {
	if pod == nil {
		return "nodes"
	}
	return "pods"
}

func unreached(question Question, pod *corev1.Pod, body []byte, err error) Agent {
	switch {
	case apierrors.IsForbidden(err):
		return Agent{Unreadable: "you may not get " + proxied(pod) + "/proxy"}
	case errors.Is(err, context.DeadlineExceeded):
		return Agent{Unreadable: fmt.Sprintf("the API server got no answer from port %d", question.Port)}
	case pod == nil && bytes.Contains(body, []byte("connection refused")):
		return Agent{Stopped: fmt.Sprintf("nothing listens on its port %d", question.Port)}
	case bytes.Contains(body, []byte("error trying to reach service")):
		return Agent{Unreadable: fmt.Sprintf("the API server cannot reach port %d", question.Port)}
	}
	return Agent{Unreadable: strings.TrimSpace(err.Error())}
}

// Metrics are an agent's series, by metric name.
type Metrics map[string]*dto.MetricFamily

func parseMetrics(text []byte) Agent {
	read, parser := time.Now(), expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	if err != nil {
		return Agent{Unreadable: "its answer is not in Prometheus' format: " + err.Error()}
	}
	return Agent{Metrics: families, Read: read}
}

// Value returns the counter or gauge that has all these labels, given as name, value, name, value.
func (m Metrics) Value(name string, labels ...string) (value float64, found bool) {
series:
	for _, metric := range m[name].GetMetric() {
		for pair := range slices.Chunk(labels, 2) {
			if !slices.ContainsFunc(metric.GetLabel(), func(l *dto.LabelPair) bool { return l.GetName() == pair[0] && l.GetValue() == pair[1] }) {
				continue series
			}
		}
		return metric.GetCounter().GetValue() + metric.GetGauge().GetValue(), true
	}
	return 0, false
}
