package iptables

import (
	"strings"
	"testing"
)

func TestTheAcceptFollowsTheFirewall(t *testing.T) {
	// A step is what others do to the filter table, and then FORWARD's targets, with the accept as its reach.
	type step struct{ commands, want string }
	const restart = "restart"
	for name, steps := range map[string][]step{
		"only a DROP policy needs it": {
			{"-A FORWARD -p udp -j DROP", "DROP"},
			{"-P FORWARD DROP", "DROP all"},
			{"-D FORWARD 2", "DROP all"},
			{"-A FORWARD -j EDGELB-ACCEPT", "DROP all"},
			{"-F EDGELB-ACCEPT", "DROP all"},
			{"-P FORWARD ACCEPT", "DROP"},
		},
		"a closing reject": {
			{"-A FORWARD -p udp -j DROP; -A FORWARD -m comment --comment last -j REJECT", "DROP all REJECT"},
			{"-I FORWARD 3 -p tcp -j DROP", "DROP DROP all REJECT"},
			{"-A FORWARD -p sctp -j DROP", "DROP DROP transit REJECT DROP"},
		},
		"a chain that logs and rejects": {
			{"-N end; -A end -j LOG; -A end -j REJECT; -N track; -A FORWARD -j end; -A FORWARD -j track", "all end track"},
			{"-I end -p tcp -j RETURN", "end track"},
		},
		"a later rule that only accepts": {
			{"-P FORWARD DROP", "all"},
			{"-N cni; -A cni -s 10.0.0.0/8 -j ACCEPT; -A FORWARD -j cni", "all cni"},
			{"-N inner; -A inner -p tcp -j DROP; -A cni -j inner", "cni all"},
		},
		"a policy that keeps going last": {
			{"-P FORWARD DROP; -N policy; -A policy -p tcp -j DROP; -A FORWARD -j policy", "policy all"},
			{"-D FORWARD -j policy", "all"},
			{"-A FORWARD -j policy", "transit policy"},
			{restart, "transit policy"},
			{"-D FORWARD -j policy", "transit"},
			{"-F policy; -X policy", "all"},
		},
		"Calico": {
			{"-P FORWARD DROP; -N cali-FORWARD; -A FORWARD -j cali-FORWARD", "cali-FORWARD transit"},
			{"-D FORWARD 1; -A FORWARD -j cali-FORWARD", "transit cali-FORWARD"},
			{"-N cali-from-hep-forward; -N cali-fhfw-eth0; -A cali-from-hep-forward -i eth0 -g cali-fhfw-eth0", "nothing cali-FORWARD"},
			{restart, "nothing cali-FORWARD"},
			{"-F cali-from-hep-forward", "transit cali-FORWARD"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachVariant(t, func(t *testing.T, v variant) {
				start := func() *ForwardAccept {
					return must(NewForwardAccept(t.Context(), quiet, bothFamilies[:1], testMarks))(t)
				}
				accept := start()
				ensure := func() bool { return must(accept.Ensure(t.Context(), []string{"eth0", "vxlan.calico"}))(t) }
				if ensure() {
					t.Error("wrote on a host that has no filter table")
				}
				for _, s := range steps {
					for args := range strings.SplitSeq(s.commands, ";") {
						if args == restart {
							accept = start()
						} else {
							command(t, v, args)
						}
					}
					ensure()
					if got := forwardTargets(t, v); got != s.want || ensure() {
						t.Fatalf("after %q: got %q, want %q and no second write:\n%s", s.commands, got, s.want, command(t, v, "-S"))
					}
				}
			})
		})
	}
}

func forwardTargets(t *testing.T, v variant) string {
	f := &firewall{list: must(findPrograms(t.Context(), v, bothFamilies[0]))(t).listFilter, listed: map[string][]string{}}
	var targets []string
	for _, text := range f.rules("FORWARD") {
		target, _ := actionOf(text)
		if text == acceptJump {
			target = [...]string{"nothing", "transit", "all"}[reachOf(f.rules(acceptChain.name))]
		}
		targets = append(targets, target)
	}
	return strings.Join(targets, " ")
}

func FuzzActionOf(f *testing.F) {
	f.Add("cali: -j DROP")
	f.Add(`a \" -j DROP`)
	f.Fuzz(func(t *testing.T, text string) {
		actionOf(text)
		quoted := `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", " ").Replace(text) + `"`
		if target, always := actionOf("-m comment --comment " + quoted + " -j ACCEPT"); target != "ACCEPT" || !always {
			t.Errorf("the comment %s made the target %q, always %v", quoted, target, always)
		}
	})
}
