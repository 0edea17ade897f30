package plan

const (
	// fewEndpoints are written in about the time that it takes to start nft.
	fewEndpoints = 1024
	// fewRepeats is about how much more an endpoint costs through nft than over netlink.
	fewRepeats = 8
)

// markSharing sets SharesEndpoints on the frontends of one owner, if a copy for each would cost more.
func markSharing(claims []claim) {
	total, largest := 0, 0
	for _, c := range claims {
		for _, set := range c.EndpointSets() {
			total, largest = total+len(set.Endpoints), max(largest, len(set.Endpoints))
		}
	}
	for _, c := range claims {
		c.SharesEndpoints = total > max(fewEndpoints, fewRepeats*largest)
	}
}
