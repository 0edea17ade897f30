package convert

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/edge/model"
)

func TestServiceLeavesOutOnlyWhatItCannotRead(t *testing.T) {
	service := &corev1.Service{Spec: corev1.ServiceSpec{
		ClusterIP:                "10.96.0.1",
		ExternalIPs:              []string{"192.0.2.1", "192.0.2.01; flush ruleset", "127.0.0.1", "::ffff:192.0.2.1"},
		LoadBalancerSourceRanges: []string{" 198.51.100.7/24 "},
	}}
	service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{
		{IP: "203.0.113.1"}, {IP: "203.0.113.2", IPMode: new(corev1.LoadBalancerIPModeProxy)}, {Hostname: "example.org"},
	}
	got := Service(service)
	if text := fmt.Sprint(got.ClusterIPs, got.ExternalIPs, got.LoadBalancerIPs, got.SourceRanges); text != "[10.96.0.1] [192.0.2.1] [203.0.113.1] [198.51.100.0/24]" {
		t.Error(text)
	}
	if !strings.Contains(got.Invalid, `spec.externalIPs: "192.0.2.01; flush ruleset"`) {
		t.Errorf("the report is %q", got.Invalid)
	}
}

func TestUnreadableSourceRangesOpenNothing(t *testing.T) {
	got := Service(&corev1.Service{Spec: corev1.ServiceSpec{ClusterIP: "10.96.0.1", LoadBalancerSourceRanges: []string{"010.0.0.0/8"}}})
	if fmt.Sprint(got.SourceRanges) != "[0.0.0.0/32]" || got.Invalid == "" {
		t.Errorf("ranges %v, report %q", got.SourceRanges, got.Invalid)
	}
}

func TestEndpointStates(t *testing.T) {
	yes, no := new(true), new(false)
	for _, row := range []struct {
		conditions discoveryv1.EndpointConditions
		want       model.EndpointState
	}{
		{discoveryv1.EndpointConditions{}, model.Ready},
		{discoveryv1.EndpointConditions{Ready: yes, Serving: no, Terminating: yes}, model.Ready},
		{discoveryv1.EndpointConditions{Ready: no}, model.NotReady},
		{discoveryv1.EndpointConditions{Ready: no, Serving: yes, Terminating: yes}, model.Terminating},
		{discoveryv1.EndpointConditions{Ready: no, Serving: no, Terminating: yes}, model.NotReady},
	} {
		if got := state(row.conditions); got != row.want {
			t.Errorf("%v: state %d, want %d", row.conditions.String(), got, row.want)
		}
	}
}

func TestAPeerWithoutAUsableKeyIsBlocked(t *testing.T) {
	peer := &v1alpha1.EdgePeer{Spec: v1alpha1.EdgePeerSpec{Address: "10.0.1.1", PasswordSecretRef: &v1alpha1.SecretKeyRef{Name: "rack", Key: "password"}}}
	if got := Router(peer, nil); !strings.Contains(fmt.Sprint(got.Blocked), `Secret "rack" is missing`) {
		t.Errorf("with no Secret: %q", got.Blocked)
	}
	for key, want := range map[string]string{"hunter2": "", "": "missing or empty", "hunter2\n": "newline", strings.Repeat("k", 81): "80 bytes"} {
		got := Router(peer, &corev1.Secret{Data: map[string][]byte{"password": []byte(key)}})
		if !strings.Contains(fmt.Sprint(got.Blocked), want) || (got.Blocked == nil) != (got.Password == key && key != "") || strings.Contains(fmt.Sprint(got.Blocked), "hunter2") {
			t.Errorf("key %q: password %q, blocked %q", key, got.Password, got.Blocked)
		}
	}
}

func FuzzCommunity(f *testing.F) {
	for _, seed := range []string{"65000:100", "4200000000:1:2", "65536:1", "1", "1:2:3:4", ":", "-1:2"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		community, ok := parseCommunity(text)
		if !ok {
			return
		}
		written := fmt.Sprintf("%d:%d", community.First, community.Second)
		if community.Large {
			written += fmt.Sprint(":", community.Third)
		} else if max(community.First, community.Second) > 0xffff {
			t.Fatalf("%q gave the standard community %s", text, written)
		}
		if again, ok := parseCommunity(written); !ok || again != community || strings.Count(text, ":") != strings.Count(written, ":") {
			t.Fatalf("%q was read as %s", text, written)
		}
	})
}

func TestAPoolOverBudgetAnnouncesHostRoutes(t *testing.T) {
	pool := &v1alpha1.EdgePool{Spec: v1alpha1.EdgePoolSpec{Advertisements: []v1alpha1.Advertisement{{Routes: v1alpha1.RoutesRanges}}}}
	for i := range 256 {
		// Each of these is 30 prefixes.
		pool.Spec.Addresses = append(pool.Spec.Addresses, v1alpha1.PoolEntry(fmt.Sprintf("2001:db8:%x::1-2001:db8:%[1]x::fffe", i)))
	}
	for entries, want := range map[int]bool{model.MaxPoolRoutes / 30: true, model.MaxPoolRoutes/30 + 1: false} {
		pool.Spec.Addresses = pool.Spec.Addresses[:entries]
		if got := Pool(pool); got.Advertisements[0].Ranges != want || len(got.Ranges) != 30*entries {
			t.Errorf("%d prefixes: announced as ranges is %t", len(got.Ranges), !want)
		}
	}
}
