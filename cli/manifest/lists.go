package manifest

import (
	"encoding/json"
	"iter"
	"regexp"
	"strings"
)

// splitList cuts a List into what surrounds its items, and the items, without parsing
// it. So a dump of a whole cluster takes the parser no more memory than its largest object.
func splitList(d document) (head document, items iter.Seq[document], ok bool) {
	if d.isJSON {
		return splitJSONList(d)
	}
	if head, items, ok = splitBlockList(d); ok {
		return head, items, true
	}
	return splitKYAMLList(d)
}

// part returns d.text[from:to] as a document.
func (d document) part(from, to int, lines *lineCounter) document {
	line := d.start + lines.before(d.text, from)
	return document{text: d.text[from:to], isJSON: d.isJSON, start: line, first: line}
}

// without returns the document with something else in place of d.text[from:to].
func (d document) without(from, to int, instead string) document {
	d.text = d.text[:from] + instead + d.text[to:]
	return d
}

func splitJSONList(d document) (head document, items iter.Seq[document], ok bool) {
	decoder := json.NewDecoder(strings.NewReader(d.text))
	if token, _ := decoder.Token(); token != json.Delim('{') {
		return head, nil, false
	}
	for decoder.More() && decoder.InputOffset() <= maxObjectBytes {
		var value json.RawMessage
		key, _ := decoder.Token()
		if decoder.Decode(&value) != nil {
			break
		}
		if key != "items" || value[0] != '[' {
			continue
		}
		to := int(decoder.InputOffset())
		from := to - len(value)
		return d.without(from, to, "[]"), func(yield func(document) bool) {
			var lines lineCounter
			decoder := json.NewDecoder(strings.NewReader(d.text[from:to]))
			for _, _ = decoder.Token(); decoder.More() && decoder.Decode(&value) == nil; {
				if end := from + int(decoder.InputOffset()); !yield(d.part(end-len(value), end, &lines)) {
					return
				}
			}
		}, true
	}
	return head, nil, false
}

// firstBlockItem matches from "items:" to the dash of the first, and captures that one's indentation.
var firstBlockItem = regexp.MustCompile(`(?m)^items:(?:[ \t]*(?:#.*)?\n)+( *)-\s`)

// splitBlockList relies on all lines of an item, even those of a string, being indented beyond its dash.
func splitBlockList(d document) (head document, items iter.Seq[document], ok bool) {
	match := firstBlockItem.FindStringSubmatchIndex(d.text[:maxObjectBytes])
	if match == nil {
		return head, nil, false
	}
	from, to, dash := match[2], match[2], d.text[match[2]:match[3]+1]
	startsItem := func(line string) bool {
		rest, found := strings.CutPrefix(line, dash)
		return found && (rest == "" || strings.ContainsRune(" \t\n", rune(rest[0])))
	}
	for line := range strings.Lines(d.text[from:]) {
		if !startsItem(line) && !strings.ContainsRune(" \t\n#", rune(line[0])) {
			break
		}
		to += len(line)
	}
	return d.without(from, to, ""), func(yield func(document) bool) {
		var lines lineCounter
		begin, end := from, from
		emit := func() bool { return yield(d.part(begin, end, &lines).without(len(dash)-1, len(dash), " ")) }
		for line := range strings.Lines(d.text[from:to]) {
			if end > begin && startsItem(line) {
				if !emit() {
					return
				}
				begin = end
			}
			end += len(line)
		}
		emit()
	}, true
}

// splitKYAMLList knows the one layout of kubectl -o kyaml.
func splitKYAMLList(d document) (head document, items iter.Seq[document], ok bool) {
	const opening, between, closing = "\n  items: [", "\n  }, {", "\n  }]"
	from, to := strings.Index(d.text, opening+"{\n"), strings.LastIndex(d.text, closing)
	if from < 0 || to < from {
		return head, nil, false
	}
	from, to = from+len(opening), to+len(closing)-len("]")
	return d.without(from, to, ""), func(yield func(document) bool) {
		var lines lineCounter
		for begin := from; begin < to; {
			end := to
			if at := strings.Index(d.text[begin:to], between); at >= 0 {
				end = begin + at + len(between) - len(", {")
			}
			if !yield(d.part(begin, end, &lines)) {
				return
			}
			begin = end + len(", ")
		}
	}, true
}
