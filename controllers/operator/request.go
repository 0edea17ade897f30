package operator

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/controllers/allocator"
	"github.com/edgelb/edgelb/edge/model"
)

// maxTerm bounds a pool name or a sharing key from an annotation, as the schema does those of an EdgeService.
const maxTerm = 253

// ports returns the ports that the service asks for.
func (t *target) ports(all backends) []v1alpha1.Port {
	if len(t.edgeService.Spec.Ports) > 0 || all[0].service == nil {
		return t.edgeService.Spec.Ports
	}
	var ports []v1alpha1.Port
	for _, port := range all[0].service.Spec.Ports {
		ports = append(ports, v1alpha1.Port{Protocol: v1alpha1.Protocol(port.Protocol), Port: port.Port})
	}
	return ports
}

func (t *target) pods(all backends) string {
	if t.edgeService.Spec.AnnounceFrom != v1alpha1.AnnounceFromEdgesWithPods {
		return ""
	}
	return all.pods(t.owner.Namespace)
}

func overlap(service *v1alpha1.EdgeService) time.Duration {
	return time.Duration(ptr.Deref(service.Spec.Renumbering, v1alpha1.Renumbering{}).OverlapSeconds) * time.Second
}

// request says what the service asks for. A fault says that this cannot be
// known, and the request then serves only to keep what the service has.
func (t *target) request(all backends, namespaceLabels labels.Set) (allocator.Request, *fault) {
	spec := t.edgeService.Spec
	request := allocator.Request{
		Owner:           t.owner,
		NamespaceLabels: namespaceLabels,
		Addresses:       parseAddresses(spec.Addresses),
		Terms:           allocator.Terms{Pool: spec.Pool, SharingKey: spec.SharingKey, Pods: t.pods(all)},
		Exclusive:       spec.Mode == v1alpha1.ModeDirect,
		Recorded:        t.recorded(),
		Inherited:       t.inherited,
		Overlap:         overlap(t.edgeService),
		Now:             time.Now(),
	}
	for _, port := range t.ports(all) {
		request.Ports = append(request.Ports, v1alpha1.GrantedPort{Protocol: port.Protocol, Port: port.Port, EndPort: port.EndPort})
	}
	if why := t.portsFault(all, len(request.Ports)); why != nil {
		request.Ports = request.Recorded.Ports
		return request, why
	}
	switch {
	case t.invalid != nil:
		return request, faultf(v1alpha1.ReasonInvalidSpec, "%v", t.invalid)
	case len(spec.Pool) > maxTerm || len(spec.SharingKey) > maxTerm:
		return request, faultf(v1alpha1.ReasonInvalidSpec, "a pool name or a sharing key may have %d characters at most: %s", maxTerm,
			model.Fix("shorten the annotation"))
	}
	why := t.setFamilies(&request, all[0])
	return request, why
}

func (t *target) portsFault(all backends, count int) *fault {
	source := fmt.Sprintf("Service %s", all[0].name)
	switch {
	case len(t.edgeService.Spec.Ports) > 0:
		return nil
	case all[0].missing != nil:
		return all[0].missing
	case count == 0:
		return faultf(v1alpha1.ReasonPortNotFound, "%s has no ports: %s", source, model.Fix("add one there, or list a range in spec.ports"))
	case count > v1alpha1.MaxPorts:
		return faultf(v1alpha1.ReasonInvalidSpec, "%s has %d ports, and an EdgeService may have %d: %s", source, count, v1alpha1.MaxPorts,
			model.Fix("choose among them in spec.ports"))
	}
	return nil
}

func (t *target) setFamilies(request *allocator.Request, first backend) *fault {
	var families []model.Family
	for _, family := range t.edgeService.Spec.IPFamilies {
		families = append(families, familyOf(family))
	}
	stated := len(families) > 0
	if !stated {
		if first.missing != nil {
			return first.missing
		}
		for _, family := range first.service.Spec.IPFamilies {
			families = append(families, familyOf(family))
		}
	}
	pinned := map[model.Family]bool{}
	for _, address := range request.Addresses {
		family := model.FamilyOf(address)
		pinned[family] = true
		if !slices.Contains(families, family) {
			return faultf(v1alpha1.ReasonInvalidSpec, "%s is an %s address, and Service %s lacks that family: %s",
				address, family, first.name, model.Fix("add it to its ipFamilies, or ask for another address"))
		}
	}
	request.Families = families
	for i, family := range families {
		if t.preferredOnly && !pinned[family] && (i > 0 || len(pinned) > 0) {
			request.OptionalFamilies = append(request.OptionalFamilies, family)
		}
	}
	return nil
}
