package operator

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/edgelb/edgelb/edge/httpserver"
)

// LeaseName names the Lease that the leader holds.
const LeaseName = "edgelb-operator"

const retryDelay = 2 * time.Second

// Run runs the operator until the context ends. After it loses the lease or the
// API server it stands for election again: exiting would leave it in a restart
// back-off for minutes after the outage.
func Run(ctx context.Context, restConfig *rest.Config, options Options) error {
	var failure atomic.Pointer[error]
	if options.HTTPAddress != "" {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", options.HTTPAddress)
		if err != nil {
			return fmt.Errorf("serve metrics and probes: %w", err)
		}
		server := httpserver.New(probes(&failure), httpserver.NewLimit(httpserver.MaxConnections))
		go func() { _ = server.Serve(listener) }() // it returns when closed
		defer func() { _ = server.Close() }()
	}
	lead := func(ctx context.Context, restConfig *rest.Config) error {
		return serve(ctx, restConfig, options, func() {
			failure.Store(nil)
			leader.Set(1)
			options.Logger.Info("operator is leading")
		})
	}
	for {
		var err error
		if options.LeaderElect {
			err = whileLeader(ctx, restConfig, options, func() { failure.Store(nil) }, lead)
		} else {
			err = lead(ctx, restConfig)
		}
		if ctx.Err() != nil {
			return nil
		}
		options.Logger.Error("operator stopped leading and will try again", "error", err)
		failure.Store(&err)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(retryDelay):
		}
	}
}

func probes(failure *atomic.Pointer[error]) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics.Registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := failure.Load(); err != nil {
			http.Error(w, fmt.Sprint(*err), http.StatusServiceUnavailable)
		}
	})
	return mux
}

var errLeaseLost = errors.New("the leader's lease was not renewed in time")

// whileLeader waits for the lease, runs lead, and gives the lease up once lead has returned.
func whileLeader(ctx context.Context, restConfig *rest.Config, options Options, standingBy func(), lead func(context.Context, *rest.Config) error) error {
	renewDeadline := options.LeaseDuration * 2 / 3
	lock, err := newFencedLock(restConfig, options.Namespace, renewDeadline)
	if err != nil {
		return err
	}
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock:            lock,
		LeaseDuration:   options.LeaseDuration,
		RenewDeadline:   renewDeadline,
		RetryPeriod:     options.LeaseDuration * 2 / 15,
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { elected <- term },
			OnStoppedLeading: func() {},
			OnNewLeader: func(identity string) {
				if identity != lock.Identity() {
					standingBy()
				}
			},
		},
	})
	if err != nil {
		return err
	}
	election, resign := context.WithCancel(context.WithoutCancel(ctx))
	resigned := make(chan struct{})
	go func() {
		defer close(resigned)
		elector.Run(election)
	}()
	defer func() {
		resign()
		<-resigned
	}()

	select {
	case <-ctx.Done():
		return ctx.Err()
	case term := <-elected:
		term, end := context.WithCancel(term)
		defer end()
		defer context.AfterFunc(ctx, end)()
		fenced := rest.CopyConfig(restConfig)
		fenced.Wrap(lock.fence)
		if err := lead(term, fenced); term.Err() == nil {
			return err
		}
		return errLeaseLost
	}
}

// fencedLock remembers until when the lease is certainly ours. A process that
// was paused learns of its successor only at the next renewal, and until then
// it would hand out addresses from an old view.
type fencedLock struct {
	resourcelock.Interface
	validFor time.Duration
	until    atomic.Pointer[time.Time]
}

func newFencedLock(restConfig *rest.Config, namespace string, validFor time.Duration) (*fencedLock, error) {
	restConfig = rest.CopyConfig(restConfig)
	restConfig.Timeout = validFor / 2 // one request that hangs must not cost the lease
	leases, err := coordinationv1.NewForConfig(restConfig)
	if err != nil {
		return nil, err
	}
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	return &fencedLock{validFor: validFor, Interface: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: namespace, Name: LeaseName},
		Client:     leases,
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID())},
	}}, nil
}

func (l *fencedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, record, l.Interface.Create)
}

func (l *fencedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, record, l.Interface.Update)
}

func (l *fencedLock) write(ctx context.Context, record resourcelock.LeaderElectionRecord, write func(context.Context, resourcelock.LeaderElectionRecord) error) error {
	if record.HolderIdentity != l.Identity() {
		l.until.Store(nil)
		return write(ctx, record)
	}
	until := time.Now().Add(l.validFor)
	err := write(ctx, record)
	if err == nil {
		l.until.Store(&until)
	}
	return err
}

// fence refuses every write once the lease may have passed to another.
func (l *fencedLock) fence(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(request *http.Request) (*http.Response, error) {
		if until := l.until.Load(); request.Method != http.MethodGet && (until == nil || time.Now().After(*until)) {
			return nil, errLeaseLost
		}
		return next.RoundTrip(request)
	})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }
