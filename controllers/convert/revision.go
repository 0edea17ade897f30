package convert

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/controllers/loadbalancer"
	"github.com/edgelb/edgelb/edge/model"
)

// Revision changes with an edit of an EdgeService or of a Service of type
// LoadBalancer, and with what it is granted. Agents and operators of
// different versions must agree on it, so what it covers must not change.
func Revision(object metav1.Object) model.Revision {
	covered := []any{object.GetUID()}
	var status v1alpha1.EdgeServiceStatus
	switch object := object.(type) {
	case *v1alpha1.EdgeService:
		covered, status = append(covered, object.Generation), object.Status
	case *corev1.Service:
		// A Service has no generation, and some of its settings are annotations.
		standIn, _ := loadbalancer.Convert(object) // the operator reports a bad annotation
		covered, status = append(covered, standIn.Spec.Mode, standIn.Spec.SourceRanges), standIn.Status
		if affinity := standIn.Spec.SessionAffinity; affinity != nil {
			covered = append(covered, affinity.TimeoutSeconds)
		}
	}
	for _, address := range status.Addresses {
		covered = append(covered, address.IP)
	}
	for _, port := range status.Ports {
		covered = append(covered, port.Protocol, port.Port, port.EndPort)
	}
	text, _ := json.Marshal(covered) // strings and numbers cannot fail
	sum := sha256.Sum256(text)
	return model.Revision(binary.BigEndian.Uint32(sum[:]))
}
