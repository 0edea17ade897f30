package lab

import (
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"strings"
)

type bird struct{}

func (bird) config(id netip.Addr, neighbours []netip.Addr) string {
	var config strings.Builder
	fmt.Fprintf(&config, `log stderr all;
router id %s;
protocol device {}
protocol kernel { ipv4 { export all; }; merge paths on; }
protocol kernel { ipv6 { export all; }; merge paths on; }
template bgp edge { local as %d; passive on; error wait time 1, 1; }
`, id, RouterASN)
	for i, neighbour := range neighbours {
		fmt.Fprintf(&config, "protocol bgp edge_%d from edge { neighbor %s as %d; %s { import all; export none; }; }\n",
			i, neighbour, EdgeASN, strings.ToLower(string(familyOf(neighbour))))
	}
	return config.String()
}

func (b bird) start(t T, r *Router, config string) []*Process {
	t.Helper()
	must(t, os.WriteFile(r.dir+"/bird.conf", []byte(config), 0o600))
	daemon := r.Spawn(t, "bird", "bird", "-f", "-c", r.dir+"/bird.conf", "-s", r.dir+"/bird.ctl")
	daemon.awaitReady(t, func() error {
		_, err := b.cli(r, "show status")
		return err
	})
	return []*Process{daemon}
}

func (bird) cli(r *Router, command string) (string, error) {
	return r.Try("birdc", "-s", r.dir+"/bird.ctl", command)
}

var birdEstablished = regexp.MustCompile(`BGP state: +Established\s+Neighbor address: +([0-9a-f.:]+)`)

func (b bird) established(r *Router) (neighbours []netip.Addr, err error) {
	out, err := b.cli(r, "show protocols all")
	for _, match := range birdEstablished.FindAllStringSubmatch(out, -1) {
		neighbours = append(neighbours, netip.MustParseAddr(match[1]))
	}
	return neighbours, err
}
