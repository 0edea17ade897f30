package agent

import (
	"log/slog"
	"reflect"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/controllers/convert"
	"github.com/edgelb/edgelb/edge"
	"github.com/edgelb/edgelb/edge/model"
)

// routerView passes on pools, peers and the Secrets that they and replication need.
type routerView struct {
	log  *slog.Logger
	node *edge.Node
	// pools lets a change of status alone be ignored. Only its own feed uses it.
	pools map[string]v1alpha1.EdgePoolSpec

	mutex   sync.Mutex
	peers   map[string]*v1alpha1.EdgePeer
	secrets map[string]*corev1.Secret
}

func (v *routerView) setPool(pool *v1alpha1.EdgePool) {
	if old, known := v.pools[pool.Name]; known && reflect.DeepEqual(old, pool.Spec) {
		return
	}
	v.pools[pool.Name] = pool.Spec
	name, converted := pool.Name, convert.Pool(pool)
	v.node.Edit(func(c *edge.Cluster) { c.SetPool(name, converted) })
}

func (v *routerView) removePool(name model.ObjectName) {
	delete(v.pools, name.Name)
	v.node.Edit(func(c *edge.Cluster) { c.SetPool(name.Name, nil) })
}

func (v *routerView) setPeer(peer *v1alpha1.EdgePeer) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	old := v.peers[peer.Name]
	v.peers[peer.Name] = peer
	if old == nil || !reflect.DeepEqual(old.Spec, peer.Spec) || !reflect.DeepEqual(old.Labels, peer.Labels) {
		v.editPeer(peer)
	}
}

func (v *routerView) editPeer(peer *v1alpha1.EdgePeer) {
	var secret *corev1.Secret
	if reference := peer.Spec.PasswordSecretRef; reference != nil {
		secret = v.secrets[reference.Name]
	}
	router := convert.Router(peer, secret)
	v.node.Edit(func(c *edge.Cluster) { c.SetBGPPeer(router.Name, router) })
}

func (v *routerView) removePeer(name model.ObjectName) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	delete(v.peers, name.Name)
	v.node.Edit(func(c *edge.Cluster) { c.SetBGPPeer(name.Name, nil) })
}

// helmRelease is the type of the large Secrets that Helm keeps beside a release.
const helmRelease corev1.SecretType = "helm.sh/release.v1"

func (v *routerView) setSecret(secret *corev1.Secret) {
	if secret.Type == helmRelease {
		return
	}
	if secret.Name == v1alpha1.ReplicationSecretName {
		v.editKeys(secret)
	}
	v.editSecret(secret.Name, &corev1.Secret{Data: secret.Data})
}

// removeSecret leaves the replication keys as they are, until the operator makes new ones.
func (v *routerView) removeSecret(name model.ObjectName) { v.editSecret(name.Name, nil) }

func (v *routerView) editSecret(name string, secret *corev1.Secret) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	v.secrets[name] = secret
	if secret == nil {
		delete(v.secrets, name)
	}
	for _, peer := range v.peers {
		if reference := peer.Spec.PasswordSecretRef; reference != nil && reference.Name == name {
			v.editPeer(peer)
		}
	}
}

func (v *routerView) editKeys(secret *corev1.Secret) {
	var keys [][]byte
	for _, name := range []string{v1alpha1.ReplicationKeyCurrent, v1alpha1.ReplicationKeyPrevious} {
		if key := secret.Data[name]; len(key) >= v1alpha1.ReplicationKeyBytes {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		v.log.Warn("the replication Secret holds no key that is long enough; keeping the last ones", "bytes", v1alpha1.ReplicationKeyBytes)
		return
	}
	v.node.Edit(func(c *edge.Cluster) { c.Keys = keys })
}

func newRouterView(log *slog.Logger, node *edge.Node) *routerView {
	return &routerView{
		log: log, node: node,
		pools: map[string]v1alpha1.EdgePoolSpec{}, peers: map[string]*v1alpha1.EdgePeer{}, secrets: map[string]*corev1.Secret{},
	}
}
