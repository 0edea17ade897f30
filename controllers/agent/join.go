package agent

import (
	"log/slog"
	"reflect"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/controllers/convert"
	"github.com/edgelb/edgelb/controllers/loadbalancer"
	"github.com/edgelb/edgelb/edge/model"
)

// serviceSink takes a Service and its edge's side, either of which may be nil.
type serviceSink func(model.ObjectName, *model.Service, *model.EdgeService, model.Revision)

// serviceJoin joins each Service with its EdgeGrant, whichever comes first.
type serviceJoin struct {
	log   *slog.Logger
	class loadbalancer.Class
	pass  serviceSink

	mutex sync.Mutex
	uids  map[model.ObjectName]types.UID
	// balancers are the Services of edgelb's class, the only ones that are kept whole.
	balancers map[model.ObjectName]*corev1.Service
	grants    map[model.ObjectName]*v1alpha1.EdgeGrant
}

func newServiceJoin(config Config, pass serviceSink) *serviceJoin {
	return &serviceJoin{
		log: config.Log, class: config.Class, pass: pass, uids: map[model.ObjectName]types.UID{},
		balancers: map[model.ObjectName]*corev1.Service{}, grants: map[model.ObjectName]*v1alpha1.EdgeGrant{},
	}
}

func (j *serviceJoin) uid(service model.ObjectName) (uid types.UID, exists bool) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	uid, exists = j.uids[service]
	return uid, exists
}

func (j *serviceJoin) setService(service *corev1.Service) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	name := convert.Name(service)
	j.uids[name] = service.UID
	if delete(j.balancers, name); j.class.Serves(service) {
		service.ManagedFields = nil
		j.balancers[name] = service
	}
	j.passService(name, service)
}

func (j *serviceJoin) removeService(name model.ObjectName) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	delete(j.uids, name)
	delete(j.balancers, name)
	j.pass(name, nil, nil, 0)
}

func (j *serviceJoin) setGrant(grant *v1alpha1.EdgeGrant) {
	j.editGrant(convert.Name(grant), &v1alpha1.EdgeGrant{Spec: grant.Spec})
}

func (j *serviceJoin) removeGrant(name model.ObjectName) { j.editGrant(name, nil) }

func (j *serviceJoin) editGrant(name model.ObjectName, grant *v1alpha1.EdgeGrant) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	if reflect.DeepEqual(j.grants[name], grant) {
		return
	}
	if j.grants[name] = grant; grant == nil {
		delete(j.grants, name)
	}
	if service := j.balancers[name]; service != nil {
		j.passService(name, service)
	}
}

func (j *serviceJoin) passService(name model.ObjectName, service *corev1.Service) {
	edgeSide, err := convert.LoadBalancer(service, j.grants[name], j.class)
	if err != nil {
		j.log.Warn("cannot tell which pool a Service's address is from", "service", name.String(), "error", err)
	}
	var revision model.Revision
	if edgeSide != nil {
		revision = convert.Revision(service)
	}
	j.pass(name, convert.Service(service), edgeSide, revision)
}
