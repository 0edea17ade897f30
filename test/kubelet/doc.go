// Package kubelet installs the packaged chart and the built image on real kubelets.
//
// Each lab node runs containerd and a kubelet in mount, PID and cgroup
// namespaces of its own. There is no registry and no kube-proxy.
package kubelet
