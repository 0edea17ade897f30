package model

import (
	"encoding/base64"
	"encoding/binary"
	"slices"
)

// Revision is a short hash that stands for one service as of one edit. An edge
// reports those that it has loaded, and the operator looks for the newest among them.
type Revision uint32

// Revisions are sorted.
type Revisions []Revision

const revisionBytes = 4

// Has reports whether the revision is among them.
func (r Revisions) Has(revision Revision) bool {
	_, found := slices.BinarySearch(r, revision)
	return found
}

// String returns the form that an EdgeNode's status holds.
func (r Revisions) String() string {
	packed := make([]byte, 0, revisionBytes*len(r))
	for _, revision := range r {
		packed = binary.BigEndian.AppendUint32(packed, uint32(revision))
	}
	return base64.RawStdEncoding.EncodeToString(packed)
}

// ParseRevisions returns none for a text that String cannot have made.
func ParseRevisions(text string) Revisions {
	packed, err := base64.RawStdEncoding.DecodeString(text)
	if err != nil || len(packed)%revisionBytes != 0 {
		return nil
	}
	var all Revisions
	for one := range slices.Chunk(packed, revisionBytes) {
		all = append(all, Revision(binary.BigEndian.Uint32(one)))
	}
	slices.Sort(all)
	return all
}
