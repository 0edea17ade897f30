package lab

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"strings"
)

type frr struct{}

func (frr) config(id netip.Addr, neighbours []netip.Addr) string {
	var config strings.Builder
	fmt.Fprintf(&config, `route-map everything permit 10
 set ipv6 next-hop prefer-global
route-map nothing deny 10
router bgp %d
 bgp router-id %s
 no bgp default ipv4-unicast
`, RouterASN, id)
	for _, neighbour := range neighbours {
		fmt.Fprintf(&config, ` neighbor %s remote-as %d
 neighbor %[1]s passive
 address-family %[3]s unicast
  neighbor %[1]s activate
  neighbor %[1]s route-map everything in
  neighbor %[1]s route-map nothing out
 exit-address-family
`, neighbour, EdgeASN, strings.ToLower(string(familyOf(neighbour))))
	}
	return config.String()
}

func (frr) start(t T, r *Router, config string) (daemons []*Process) {
	t.Helper()
	// Route maps otherwise take effect five seconds after they are read.
	must(t, os.WriteFile(r.dir+"/frr.conf", []byte("bgp route-map delay-timer 1\n"+config), 0o644))
	must(t, os.WriteFile(r.dir+"/vtysh.conf", nil, 0o644))
	r.Run(t, "chown", "frr:frr", r.dir)
	for _, name := range []string{"zebra", "bfdd", "bgpd"} {
		// FRR writes to these two whatever its flags say. The mounts are private to the daemon.
		const isolated = `mount -t tmpfs tmpfs /var/tmp && mkdir -p /run/frr && mount --bind "$0" /run/frr && exec "$@"`
		daemon := r.Spawn(t, name, "sh", "-c", isolated, r.dir, "/usr/lib/frr/"+name,
			"--config_file=/dev/null", "--vty_port=0", "--log=stdout", "--limit-fds=1024")
		daemon.awaitReady(t, func() error {
			_, err := r.Try(vtysh(r, "-d", name, "-c", "show version")...)
			return err
		})
		daemons = append(daemons, daemon)
	}
	r.Run(t, vtysh(r, "-f", r.dir+"/frr.conf")...)
	return daemons
}

func vtysh(r *Router, args ...string) []string {
	return append([]string{"vtysh", "--vty_socket", r.dir, "--config_dir", r.dir}, args...)
}

func (frr) cli(r *Router, command string) (string, error) { return r.Try(vtysh(r, "-c", command)...) }

func (f frr) established(r *Router) (neighbours []netip.Addr, err error) {
	out, err := f.cli(r, "show bgp neighbors json")
	if err != nil {
		return nil, err
	}
	var sessions map[netip.Addr]struct {
		State string `json:"bgpState"`
	}
	err = json.Unmarshal([]byte(out), &sessions)
	for neighbour, session := range sessions {
		if session.State == "Established" {
			neighbours = append(neighbours, neighbour)
		}
	}
	return neighbours, err
}
