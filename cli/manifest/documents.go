package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

// document is the text of one YAML document or JSON value.
type document struct {
	text   string
	isJSON bool
	// start is the line of the file at which the text begins, and first the first that is no comment.
	start, first int
}

// lineCounter counts lines up to ever later places in one text.
type lineCounter struct{ counted, lines int }

func (c *lineCounter) before(text string, at int) int {
	c.lines, c.counted = c.lines+strings.Count(text[c.counted:at], "\n"), at
	return c.lines
}

// readText undoes what editors and shells do to a file: byte-order marks, UTF-16 and other line ends.
func readText(from io.Reader) (string, error) {
	raw, err := io.ReadAll(io.LimitReader(from, MaxFileBytes+1))
	if err != nil {
		return "", err
	}
	if len(raw) > MaxFileBytes {
		return "", fmt.Errorf("it is larger than %d MiB; split it", MaxFileBytes>>20)
	}
	if raw, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), raw); err != nil {
		return "", err
	}
	// Joining files leaves their marks at the start of a line.
	text := strings.NewReplacer("\r\n\ufeff", "\n", "\n\ufeff", "\n", "\r\n", "\n", "\r", "\n").Replace(string(raw))
	number := 0
	for line := range strings.Lines(text) {
		if number++; !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return "", fmt.Errorf("line %d is not UTF-8 text; save the file as UTF-8", number)
		}
	}
	return text, nil
}

// splitDocuments stops at the first one past maxObjects.
func splitDocuments(text string) []document {
	if documents, ok := splitJSON(text); ok {
		return documents
	}
	var documents []document
	var body strings.Builder
	number, start, first := 0, 1, 0
	flush := func() {
		if first != 0 {
			documents = append(documents, document{text: body.String(), start: start, first: first})
		}
		body.Reset()
		start, first = number, 0
	}
	for line := range strings.Lines(text) {
		if number++; len(documents) > maxObjects {
			break
		}
		if isMarker(line) {
			flush()
			line = "   " + line[3:]
		} else if first == 0 && strings.HasPrefix(line, "%") {
			line = "\n" // a directive
		}
		if content := strings.TrimSpace(line); first == 0 && content != "" && content[0] != '#' {
			first = number
		}
		body.WriteString(line)
	}
	flush()
	return documents
}

func isMarker(line string) bool {
	return (strings.HasPrefix(line, "---") || strings.HasPrefix(line, "...")) && (len(line) == 3 || strings.ContainsRune(" \t\n", rune(line[3])))
}

// splitJSON reads one value after another, as jq writes them. YAML in braces fails here, and is read as YAML.
func splitJSON(text string) (documents []document, ok bool) {
	var lines lineCounter
	decoder := json.NewDecoder(strings.NewReader(text))
	for len(documents) <= maxObjects {
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return documents, errors.Is(err, io.EOF)
		}
		end := int(decoder.InputOffset())
		documents = append(documents, document{text: text, isJSON: true, start: 1}.part(end-len(value), end, &lines))
	}
	return documents, true
}

// decode returns a document's value, which is nil if it is empty.
func (d document) decode(used *allowance) (value any, err error) {
	if err := used.spendText(d); err != nil {
		return nil, err
	}
	text := []byte(d.text)
	if !d.isJSON {
		convert := yaml.YAMLToJSONStrict
		if strings.Contains(d.text, "<<:") {
			convert = yaml.YAMLToJSON // overriding a merged key would count as giving it twice
		}
		if text, err = convert(text); err != nil {
			return nil, err
		}
	}
	repeated, err := strictjson.UnmarshalStrict(text, &value, strictjson.DisallowDuplicateFields)
	return value, cmp.Or(err, cmp.Or(repeated...), used.spendValue(value))
}

var (
	yamlLine  = regexp.MustCompile(`^line (\d+): `)
	tabIndent = regexp.MustCompile(`(?m)^ *\t`)
)

// explain gives an error of decode the line that it has in the file, and a likely cause.
func (d document) explain(err error) (line int, message string) {
	if line = d.first; d.isJSON {
		return line, err.Error()
	}
	message = strings.TrimSpace(strings.TrimPrefix(strings.TrimPrefix(err.Error(), "yaml: "), "unmarshal errors:"))
	message, _, _ = strings.Cut(message, "\n")
	if match := yamlLine.FindStringSubmatch(message); match != nil {
		var within int
		_, _ = fmt.Sscan(match[1], &within)
		line, message = d.start+within-1, message[len(match[0]):]
	}
	switch {
	case strings.HasSuffix(message, "already set in map"):
		message = strings.TrimSuffix(message, "already set in map") + "is given twice; remove one, or put --- between the objects"
	case tabIndent.MatchString(d.text):
		message += "; YAML is indented with spaces, not tabs"
	case strings.ContainsRune(d.text, '\u00a0'):
		message += "; the text has no-break spaces, as copying from a web page leaves: put plain ones in their place"
	case strings.Contains(d.text, "```"):
		message += "; remove the Markdown fence (```)"
	case strings.Contains(d.text, "{{"):
		message += "; if this is a template, render it first"
	}
	return line, message
}
