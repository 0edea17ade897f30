package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/yaml"
)

// MaxFileBytes is the size of the largest file that is read.
const MaxFileBytes = 64 << 20

// document is one YAML document or JSON value.
type document struct {
	// line is the first that is no comment.
	line int
	json []byte
	err  error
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

func splitDocuments(text string) []document {
	if documents, ok := splitJSON(text); ok {
		return documents
	}
	var documents []document
	var body strings.Builder
	number, start, first := 0, 1, 0
	flush := func() {
		if first != 0 {
			documents = append(documents, convertYAML(body.String(), start, first))
		}
		body.Reset()
		start, first = number, 0
	}
	for line := range strings.Lines(text) {
		number++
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
	decoder, line, counted := json.NewDecoder(strings.NewReader(text)), 1, 0
	for {
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return documents, errors.Is(err, io.EOF)
		}
		start := int(decoder.InputOffset()) - len(value)
		line, counted = line+strings.Count(text[counted:start], "\n"), start
		documents = append(documents, document{line: line, json: value})
	}
}

var (
	yamlLine  = regexp.MustCompile(`^line (\d+): `)
	tabIndent = regexp.MustCompile(`(?m)^ *\t`)
)

// convertYAML gives an error the line that it has in the file, where the document began at start.
func convertYAML(body string, start, first int) document {
	convert := yaml.YAMLToJSONStrict
	if strings.Contains(body, "<<:") {
		convert = yaml.YAMLToJSON // overriding a merged key would count as giving it twice
	}
	converted, err := convert([]byte(body))
	if err == nil {
		return document{line: first, json: bytes.TrimSpace(converted)}
	}
	message := strings.TrimSpace(strings.TrimPrefix(strings.TrimPrefix(err.Error(), "yaml: "), "unmarshal errors:"))
	message, _, _ = strings.Cut(message, "\n")
	if match := yamlLine.FindStringSubmatch(message); match != nil {
		var within int
		_, _ = fmt.Sscan(match[1], &within)
		first, message = start+within-1, message[len(match[0]):]
	}
	switch {
	case strings.HasSuffix(message, "already set in map"):
		message = strings.TrimSuffix(message, "already set in map") + "is given twice; remove one, or put --- between the objects"
	case tabIndent.MatchString(body):
		message += "; YAML is indented with spaces, not tabs"
	case strings.ContainsRune(body, '\u00a0'):
		message += "; the text has no-break spaces, as copying from a web page leaves: put plain ones in their place"
	case strings.Contains(body, "```"):
		message += "; remove the Markdown fence (```)"
	case strings.Contains(body, "{{"):
		message += "; if this is a template, render it first"
	}
	return document{line: first, err: errors.New(message)}
}
