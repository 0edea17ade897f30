package manifest

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
	"sigs.k8s.io/yaml/kyaml"
)

func numbered(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func TestInputPastALimitIsRefusedBriefly(t *testing.T) {
	const (
		configMap = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
		pool      = "apiVersion: edgelb.io/v1alpha1\nkind: EdgePool\nmetadata: {name: a}\nspec:\n"
		tooLarge  = "is larger than 3 MiB"
	)
	aliased := func(bytes, times int) string {
		return configMap + "a: &a " + strings.Repeat("1", bytes) + "x\nb: [" + strings.Repeat("*a,", times) + "]\n"
	}
	laughs := configMap + "a0: &a0 []\n"
	for i := range 80 {
		laughs += fmt.Sprintf("a%d: &a%[1]d {<<: [*a%d, *a%[2]d]}\n", i+1, i)
	}
	for name, row := range map[string]struct{ text, want string }{
		"a long string, aliased":     {aliased(100_000, 200), "f:1: with its aliases written out, the object " + tooLarge},
		"aliases of aliases":         {laughs, "with its aliases written out, the object " + tooLarge},
		"an alias in its anchor":     {configMap + "a: &a [*a]", "with its aliases written out, the object " + tooLarge},
		"many smaller alias bombs":   {strings.Repeat("---\n"+strings.Replace(aliased(10_000, 300), "&a 1", "&a x", 1), 25), "with its aliases written out, the file is larger than 64 MiB"},
		"a long list":                {"# one\n" + strings.Repeat("- a\n", 1<<20), "f:2: the object " + tooLarge},
		"a long list in JSON":        {"[" + strings.Repeat("1,", 2<<20) + "1]", "f:1: the object " + tooLarge},
		"a large item":               {"kind: List\nitems:\n- {}\n- a: " + strings.Repeat("a", 4<<20), "f:4: the object " + tooLarge},
		"items of what is no List":   {configMap + "items:\n" + strings.Repeat("- a\n", 1<<20), "f:1: the object " + tooLarge},
		"a List of what is no item":  {"kind: List\nitems:\n" + strings.Repeat("- a\n", 1<<20), "stopped after 50 errors"},
		"a short List of the same":   {"kind: List\nitems:\n" + strings.Repeat("- a\n", 10_000), "stopped after 50 errors"},
		"a flood of documents":       {strings.Repeat("null\n", maxObjects+1), "more than 200000 objects"},
		"a flood of values":          {strings.Repeat(`{"apiVersion": "v1", "kind": "A", "a": [`+strings.Repeat("0,", 1<<20)+"0]}\n", 5), "more than 5000000 values"},
		"50,000 unknown keys":        {pool + numbered(50_000, "  k%d: 1\n"), "more than 50000 values"},
		"10,000 unknown keys":        {pool + numbered(10_000, "  k%d: 1\n"), "more errors in this object"},
		"40,000 bad entries":         {pool + "  addresses: [" + strings.Repeat("1,", 40_000) + "]", "spec.addresses: Too many: 40000: must have at most 256 items"},
		"10,000 bad prefixes":        {pool + "  addresses: [192.0.2.1]\n  deniedSourceRanges:\n" + numbered(10_000, "  - 2001:db8::%x/129\n"), "must be a CIDR or an address"},
		"10,000 unquoted prefixes":   {pool + "  deniedSourceRanges:\n" + numbered(10_000, "  - 2001:db8:%x::\n"), "put it in quotes"},
		"10,000 long prefixes":       {pool + "  deniedSourceRanges:\n" + numbered(10_000, "  - %070dx\n"), "deniedSourceRanges[0]: Too long"},
		"20,000 bad expressions":     {pool + "  nodeSelector: {matchExpressions: [" + strings.Repeat("{},", 20_000) + "]}", "the spec has more than 12000 values"},
		"a long key":                 {pool + "  ? " + strings.Repeat("k", 1<<20) + "\n  : 1", "kkk: unknown field"},
		"a long name":                {strings.Replace(pool, "name: a", "name: "+strings.Repeat("a", 1<<20), 1), "must be no more than 253"},
		"one key many times in JSON": {"{" + strings.Repeat(`"a": 1, `, 50_000) + numbered(1000, `"k%d": 1, "k%[1]d": 1, `) + `"a": 1}`, `duplicate field "a"`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var set Set
			got := fmt.Sprintln(set.Read(t.Context(), "f", strings.NewReader(row.text)), set.Errors)
			if !strings.Contains(got, row.want) || len(got) > 10_000 {
				t.Errorf("got %d bytes: %.300s\nwant %s", len(got), got, row.want)
			}
		})
	}
}

func TestAliasesWithinTheLimitsAreRead(t *testing.T) {
	set := read(t, "kind: List\napiVersion: v1\nitems:\n"+
		"- {apiVersion: v1, kind: Namespace, metadata: {name: a, labels: &labels {team: shop}}}\n"+
		"- {apiVersion: v1, kind: Namespace, metadata: {name: b, labels: *labels}}\n")
	if len(set.Errors) > 0 || set.State.Namespaces[1].Labels["team"] != "shop" {
		t.Errorf("got %v and %v", set.State.Namespaces, set.Errors)
	}
}

func TestALargeDumpIsReadWhole(t *testing.T) {
	// The annotation has what a split by lines could take for the start or the end of an item.
	note := strings.Repeat("- a: &b *c\nitems:\n  }, {\n  }],\n# d\n\nkind: "+strings.Repeat("e", 1000)+"\n", 100)
	var items []object
	for i := range maxObjectBytes/len(note) + 2 {
		items = append(items, object{"apiVersion": "v1", "kind": "Namespace", "metadata": object{"name": fmt.Sprint("n", i), "annotations": object{"note": note}}})
	}
	list := object{"apiVersion": "v1", "kind": "List", "items": items, "metadata": object{"resourceVersion": ""}}
	text := func(encoded []byte, err error) string {
		if err != nil {
			t.Fatal(err)
		}
		return string(encoded)
	}
	var singly, indented strings.Builder
	for _, item := range items {
		singly.WriteString(text(json.Marshal(item)))
		indented.WriteString("\n  # next\n  -\n    " + text(json.Marshal(item)))
	}
	want, dump := read(t, singly.String()), text(yaml.Marshal(list))
	for name, variant := range map[string]string{
		"-o yaml":          dump,
		"-o json":          text(json.MarshalIndent(list, "", "    ")),
		"-o kyaml":         text(new(kyaml.Encoder).Marshal(list)),
		"CRLF":             strings.ReplaceAll(dump, "\n", "\r\n"),
		"items that imply": "kind: NamespaceList\napiVersion: v1\nitems: # all" + strings.ReplaceAll(indented.String(), `"kind":"Namespace",`, ""),
	} {
		if got := read(t, variant); len(got.Errors) > 0 || got.Admitted != len(items) || !cmp.Equal(want.State, got.State) {
			t.Errorf("%s: %d of %d objects, and %.300v", name, got.Admitted, len(items), got.Errors)
		}
	}

	broken := strings.Replace(dump, "name: n3\n", "name: n3\n    bad: 1\n", 1)
	line := 1 + strings.Count(broken[:strings.LastIndex(broken[:strings.Index(broken, "name: n3\n")], "\n- apiVersion")+1], "\n")
	if got := fmt.Sprint(read(t, broken).Errors); got != fmt.Sprintf("[f:%d: Namespace n3: metadata.bad: unknown field]", line) {
		t.Errorf("got %s, want line %d", got, line)
	}
}
