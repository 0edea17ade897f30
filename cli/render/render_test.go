package render

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/edgelb/edgelb/cli/manifest"
	"github.com/edgelb/edgelb/edge/model"
)

func TestDenialsAndRetiringAddresses(t *testing.T) {
	sample, err := os.ReadFile("../manifest/testdata/cluster.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var many strings.Builder
	for i := range 10_000 {
		fmt.Fprintf(&many, "  - 11.%d.%d.1/32\n", i/256, i%256)
	}
	since := time.Now().UTC()
	until := since.Add(time.Hour).Format(time.RFC3339)
	input := strings.NewReplacer(
		"  advertisements:\n", "  deniedSourceRanges:\n"+many.String()+"  advertisements:\n",
		"  - service: web\n", fmt.Sprintf(`  - service: web
  deniedSourceRanges: [198.51.100.66]
  renumbering: {overlapSeconds: 3600}
status:
  addresses: [{ip: 203.0.113.1, pool: public}]
  ports: [{port: 80, protocol: TCP}]
  retiringAddresses: [{ip: 203.0.113.9, pool: public, since: %q, until: %q}]
`, since.Format(time.RFC3339), until)).Replace(string(sample))

	set := manifest.Set{Namespace: "default"}
	if err := set.Read(t.Context(), "f", strings.NewReader(input)); err != nil || len(set.Errors) > 0 {
		t.Fatal(err, set.Errors)
	}
	for _, dataplane := range []model.Dataplane{model.NFTables, model.IPTables} {
		config := model.Config{Node: "edge1", Dataplane: dataplane, Marks: model.Marks{Mask: 0x3f, Masquerade: 0x4000}}
		result, err := Run(t.Context(), &set.State, Options{Config: config, UplinkMTU: 1500})
		if err != nil {
			t.Fatal(err)
		}
		var text strings.Builder
		_ = result.WriteText(&text)
		for _, want := range []string{
			"retiring: 203.0.113.9 (pool public) answers until " + until, "203.0.113.9/32 communities",
			"denied source ranges: 1 its own", "denied source ranges: 10000 of pool public", "198.51.100.66", "11.39.15.1",
		} {
			if !strings.Contains(text.String(), want) {
				t.Errorf("%s: no %q in\n%.1000s", dataplane, want, &text)
			}
		}
	}
}
