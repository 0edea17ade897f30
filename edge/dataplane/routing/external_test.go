package routing

import (
	"slices"
	"testing"
)

func TestExternalDevices(t *testing.T) {
	shell(t, `pair() { ip link add $1 up type veth peer name $1-far; }
		pair eth0; ip address add 10.0.0.1/24 dev eth0
		pair eth1; ip address add 10.1.0.1/24 dev eth1
		pair cali1
		pair ptp1; ip address add 10.244.0.1/32 dev ptp1
		ip link add cni0 up type bridge; ip address add 10.244.1.1/24 dev cni0; pair port1; ip link set port1 master cni0
		ip link add lan up type bridge; ip link add wire up type vxlan id 2 dstport 4789; ip link set wire master lan
		ip link add spare type vxlan id 3 dstport 4789
		ip link add flannel.1 type vxlan id 1 dstport 4789`)
	defer shell(t, "for link in eth0 eth1 cali1 ptp1 cni0 port1 lan wire spare flannel.1; do ip link delete $link; done; ip link delete cali2")
	r := newRouter(t)
	expect := func(want ...string) {
		t.Helper()
		if machine, err := r.Machine(underlay); err != nil || !slices.Equal(machine.External, want) {
			t.Errorf("got %q, want %q: %v", machine.External, want, err)
		}
		r.watcher.reset()
	}
	expect("eth0", "eth1", "lan")

	shell(t, "ip link set flannel.1 up")
	if !r.Drifted() {
		t.Error("a new overlay is not noticed")
	}
	expect("eth0", "eth1", "flannel.1", "lan")

	shell(t, "ip link add cali2 up type veth peer name cali2-far")
	if r.Drifted() {
		t.Error("a new pod counts as drift")
	}
}
