package agent

// +kubebuilder:rbac:groups=edgelb.io,resources=edgeservices;edgepools;edgepeers;edgenodes;edgegrants,verbs=get;list;watch
// +kubebuilder:rbac:groups=edgelb.io,resources=edgenodes/status,verbs=patch;update
// +kubebuilder:rbac:groups=edgelb.io,resources=edgequeries,verbs=list;watch
// +kubebuilder:rbac:groups="",resources=services;nodes,verbs=list;watch
// +kubebuilder:rbac:groups=discovery.k8s.io,resources=endpointslices,verbs=list;watch
// +kubebuilder:rbac:groups=networking.k8s.io,resources=servicecidrs,verbs=list;watch
// +kubebuilder:rbac:groups="";events.k8s.io,resources=events,verbs=create;patch

// +kubebuilder:rbac:namespace=edgelb-system,groups="",resources=secrets,verbs=list;watch
