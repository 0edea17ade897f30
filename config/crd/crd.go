// Package crd embeds edgelb's CustomResourceDefinitions.
package crd

import (
	"embed"
	"io/fs"
)

//go:embed bases/*.yaml
var bases embed.FS

// Manifests returns each definition as one YAML document.
func Manifests() [][]byte {
	// Neither call can fail on files that the compiler embedded.
	names, _ := fs.Glob(bases, "bases/*.yaml")
	manifests := make([][]byte, len(names))
	for i, name := range names {
		manifests[i], _ = bases.ReadFile(name)
	}
	return manifests
}
