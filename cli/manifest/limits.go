package manifest

import (
	"fmt"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
)

// The limits of a file. A real dump of a cluster reaches MaxFileBytes first.
const (
	// MaxFileBytes also holds for the file with its aliases written out.
	MaxFileBytes  = 64 << 20
	maxObjects    = 200_000
	maxFileValues = 5_000_000
)

// The limits of an object. Parsing and validation take hundreds of bytes for each value.
const (
	// maxObjectBytes is the API server's limit on a request.
	maxObjectBytes = 3 << 20
	// maxValues is above the largest EndpointSlice and EdgeNode.
	maxValues = 50_000
	// maxSpecValues is for edgelb's kinds, where the time to validate grows with the square of the errors.
	maxSpecValues = 12_000
)

// The limits of a report.
const (
	maxErrors       = 50
	maxObjectErrors = 10
	maxTextBytes    = 400
)

// limitError ends the reading of a file.
type limitError string

func (e limitError) Error() string { return string(e) }

var errLargeObject = limitError(fmt.Sprintf("the object is larger than %d MiB, which no API server takes; only a List may be, if it is laid out as kubectl does it", maxObjectBytes>>20))

// allowance is what a file has used of its limits.
type allowance struct{ bytes, objects, values int }

// spendText counts a document before it is parsed.
func (a *allowance) spendText(d document) error {
	if a.objects++; a.objects > maxObjects {
		return limitError(fmt.Sprintf("the file has more than %d objects; split it", maxObjects))
	}
	if len(d.text) > maxObjectBytes {
		return errLargeObject
	}
	if d.isJSON {
		return nil
	}
	size, err := ExpandedSize(d.text, maxObjectBytes)
	switch a.bytes += size; {
	case size > maxObjectBytes:
		return limitError(fmt.Sprintf("with its aliases written out, the object is larger than %d MiB, which no API server takes", maxObjectBytes>>20))
	case a.bytes > MaxFileBytes:
		return limitError(fmt.Sprintf("with its aliases written out, the file is larger than %d MiB; split it", MaxFileBytes>>20))
	}
	return err
}

func (a *allowance) spendValue(value any) error {
	if a.values += countValues(value); a.values > maxFileValues {
		return limitError(fmt.Sprintf("the file has more than %d values; split it", maxFileValues))
	}
	return nil
}

// ExpandedSize returns about how long a YAML document is with its aliases written out, or
// just past the limit. The parser's own guard counts nodes, and so misses long strings.
func ExpandedSize(text string, limit int) (int, error) {
	if !strings.Contains(text, "&") || !strings.Contains(text, "*") {
		return len(text), nil
	}
	var root yamlv3.Node
	if err := yamlv3.Unmarshal([]byte(text), &root); err != nil {
		return len(text), err
	}
	size := 0
	for pending := []*yamlv3.Node{&root}; len(pending) > 0 && size <= limit; {
		node := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if node.Alias != nil {
			node = node.Alias
		}
		size += len(node.Value) + len(node.Content)
		pending = append(pending, node.Content...)
	}
	return max(size, len(text)), nil
}

func countValues(value any) int {
	count := 1
	switch value := value.(type) {
	case object:
		for _, field := range value {
			count += countValues(field)
		}
	case []any:
		for _, item := range value {
			count += countValues(item)
		}
	}
	return count
}

// shorten keeps the start and the end, since a message names a value before it says what is wrong.
func shorten(text string) string {
	if len(text) <= maxTextBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxTextBytes/2]+"..."+text[len(text)-maxTextBytes/2:], "")
}
