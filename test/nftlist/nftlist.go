// Package nftlist puts nft's listing of a ruleset in a form that tests can compare.
package nftlist

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
)

// Lines takes the output of "nft --json list ruleset". It returns one line for each object, rule and
// element, sorted. A rule's line has its position, so only an order that means nothing is lost.
func Lines(t testing.TB, listing string) (lines []string) {
	t.Helper()
	var ruleset struct{ Nftables []map[string]map[string]any }
	if err := json.Unmarshal([]byte(listing), &ruleset); err != nil {
		t.Fatal(err)
	}
	position := map[string]int{}
	for _, entry := range ruleset.Nftables {
		for kind, object := range entry {
			elements, _ := object["elem"].([]any)
			delete(object, "handle")
			delete(object, "elem")
			for _, element := range elements {
				lines = append(lines, fmt.Sprint(object["family"], " ", object["table"], " ", object["name"], " element ", element))
			}
			if kind != "rule" {
				lines = append(lines, fmt.Sprint(kind, " ", object))
				continue
			}
			chain := fmt.Sprint(object["family"], " ", object["table"], " ", object["chain"])
			position[chain]++
			lines = append(lines, fmt.Sprintf("%s rule %03d %v", chain, position[chain], object["expr"]))
		}
	}
	slices.Sort(lines)
	return lines
}
