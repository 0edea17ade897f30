package fastpath

import (
	"encoding/binary"
	"slices"

	"github.com/edgelb/edgelb/edge/fastpath/bpf"
	"github.com/edgelb/edgelb/edge/plan"
)

// hopLists keeps one copy of each list of next hops. A list never changes, so a frontend goes from one to another at once.
type hopLists struct {
	pages mirror[bpf.PageKey, bpf.Page]
	lists map[uint64]*hopList
}

type hopList struct{ uses, pages int }

// hold returns the list's id, which lasts until release.
func (h *hopLists) hold(hops []plan.NextHop) uint64 {
	var content []byte
	for _, hop := range hops {
		content = binary.BigEndian.AppendUint32(append(append(content, hop.Node...), 0), hop.Weight)
	}
	id := idOf(content)
	if h.lists == nil {
		h.lists = map[uint64]*hopList{}
	}
	if h.lists[id] == nil {
		h.lists[id] = &hopList{pages: h.write(id, hops)}
	}
	h.lists[id].uses++
	return id
}

func (h *hopLists) write(id uint64, hops []plan.NextHop) (pages int) {
	for chunk := range slices.Chunk(hops, len(bpf.Page{}.Hops)) {
		page := bpf.Page{Count: uint32(len(chunk))}
		for i, hop := range chunk {
			page.Hops[i].Node, page.Hops[i].Weight = bpf.MACOf(hop.Node.MAC()), hop.Weight
		}
		h.pages.set(bpf.PageKey{List: id, Page: uint64(pages)}, page)
		pages++
	}
	return pages
}

func (h *hopLists) release(id uint64) {
	list := h.lists[id]
	if list == nil {
		return
	}
	if list.uses--; list.uses == 0 {
		for page := range list.pages {
			h.pages.remove(bpf.PageKey{List: id, Page: uint64(page)})
		}
		delete(h.lists, id)
	}
}
