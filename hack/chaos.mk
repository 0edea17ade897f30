CHAOS_TIME ?= 20m
CHAOS_SEED ?= 0

.PHONY: chaos
chaos: lab-tools build ## Run random faults under load for CHAOS_TIME; CHAOS_SEED replays a run (needs root)
	EDGELB_BINARY=$(CURDIR)/bin/edgelb go test -count 1 -vet off -timeout 0 -v -run '^TestChaos$$' ./test/e2e \
		-chaos.time $(CHAOS_TIME) -chaos.seed $(CHAOS_SEED)
