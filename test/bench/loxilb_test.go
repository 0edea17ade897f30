package bench

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/test/lab"
)

var loxiLBFlag = flag.Bool("loxilb", false, "time LoxiLB too: loxilb on the PATH, with its llb_*.o beside it")

const loxiLBNode = "worker5"

// confineLoxiLB hides the machine's directories in which LoxiLB reads its programs, pins its maps and logs.
const confineLoxiLB = `set -e
objects=$1; shift
exec 3<"$objects"
mount -t tmpfs tmpfs /var/log
mount -t tmpfs tmpfs /opt
mkdir -p /opt/loxilb/dp
mount -t bpf bpf /opt/loxilb/dp
cp /proc/self/fd/3/llb_*.o /proc/self/fd/3/loxilb /opt/loxilb
exec /opt/loxilb/loxilb "$@"`

// loxiLB runs in its default mode, which translates the destination alone.
func (g *rig) loxiLB(t *testing.T) forwarder {
	program, err := exec.LookPath("loxilb")
	check(t, err)
	program, err = filepath.EvalSymlinks(program)
	check(t, err)
	s, target := g.stations[loxiLBNode], lab.At(nth(externalRange, 2), servicePort)
	s.NFT(t, "flush ruleset")
	// It reads the next hops from the kernel, and does not ask for them.
	s.IP(t, fmt.Sprintf("neighbour replace %s lladdr %s dev %s nud permanent", g.backend.Node.V4, s.toWorker.To, uplink))
	process := s.Spawn(t, "loxilb", "unshare", "--mount", "--propagation", "private", "sh", "-c", confineLoxiLB, "sh", filepath.Dir(program),
		"--host=127.0.0.1", "--loglevel=error")
	t.Cleanup(func() { process.Kill(t) })

	endpoints := mapped(g.endpoints(), func(e netip.AddrPort) string {
		return fmt.Sprintf(`{"endpointIP": "%s", "targetPort": %d, "weight": 1}`, e.Addr(), e.Port())
	})
	for _, protocol := range []model.Protocol{model.UDP, model.TCP} {
		rule := fmt.Sprintf(`{"serviceArguments": {"externalIP": "%s", "port": %d, "protocol": "%s"}, "endpoints": [%s]}`,
			target.Addr(), target.Port(), protocol, strings.Join(endpoints, ", "))
		lab.Eventually(t, "LoxiLB takes its rule", func() error {
			if !process.Running() {
				t.Fatal("LoxiLB has ended")
			}
			return post(s.Host, "http://127.0.0.1:11111/netlox/v1/config/loadbalancer", rule)
		})
	}
	return forwarder{station: s, targets: []netip.AddrPort{target}, out: s.toWorker, endpoints: g.endpoints()}
}

func post(host *lab.Host, url, json string) error {
	response, err := host.HTTP().Post(url, "application/json", strings.NewReader(json))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if answer, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", response.Status, answer)
	}
	return nil
}
