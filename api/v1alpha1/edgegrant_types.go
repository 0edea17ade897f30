package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// EdgeGrant holds what an EdgeService has in its status, and what the Service of type
// LoadBalancer of the same name has no field for. The operator writes it; users only read it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=edgelb
// +kubebuilder:printcolumn:name="Address",type=string,JSONPath=`.spec.addresses[0].ip`
// +kubebuilder:printcolumn:name="Pool",type=string,JSONPath=`.spec.addresses[0].pool`
// +kubebuilder:printcolumn:name="Sharing key",type=string,JSONPath=`.spec.addresses[0].sharingKey`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type EdgeGrant struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec EdgeGrantSpec `json:"spec"`
	// +optional
	Status EdgeGrantStatus `json:"status,omitzero"`
}

// EdgeGrantSpec is written before the Service's status.
type EdgeGrantSpec struct {
	// ServiceUID keeps a later Service of the same name from inheriting the terms.
	// +required
	ServiceUID types.UID `json:"serviceUID"`

	// Addresses have the terms of each address. The Service holds only those that its own
	// status shows: while it moves, both the new and the old are listed here.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=4
	// +optional
	Addresses []GrantedAddress `json:"addresses,omitempty"`
}

// GrantedAddress is an address and the terms on which it is held.
type GrantedAddress struct {
	AllocatedAddress `json:",inline"`

	// RequestedPool is the pool that the Service named when it got the address. It moves only if that changes.
	// +optional
	RequestedPool string `json:"requestedPool,omitempty"`

	// SharingKey is the key under which the address is held.
	// +optional
	SharingKey string `json:"sharingKey,omitempty"`
}

// EdgeGrantStatus goes with the Service's conditions.
type EdgeGrantStatus struct {
	// Fixes say what to do about Allocated, BackendsReady and Degraded.
	// +optional
	Fixes Fixes `json:"fixes,omitempty"`
}

// EdgeGrantList is a list of EdgeGrants.
//
// +kubebuilder:object:root=true
type EdgeGrantList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []EdgeGrant `json:"items"`
}
