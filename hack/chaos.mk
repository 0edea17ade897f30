CHAOS_TIME ?= 20m
CHAOS_SEED ?= 0
CHAOS_BFD  ?= 100ms
FAST_PATH  ?= $(EDGELB_FAST_PATH)

.PHONY: chaos chaos-race

run-chaos = EDGELB_FAST_PATH=$(FAST_PATH) EDGELB_BINARY=$(CURDIR)/bin/$(1) go test -count 1 -vet off -timeout 0 -v -run '^TestChaos$$' ./test/e2e \
	-chaos.time $(CHAOS_TIME) -chaos.seed $(CHAOS_SEED) -chaos.bfd $(CHAOS_BFD)

chaos: lab-tools build ## Run random faults under load for CHAOS_TIME; CHAOS_SEED replays a run (needs root)
	$(call run-chaos,edgelb)

# The lab fails a test if it finds a race report in the log of an agent or the operator.
chaos-race: lab-tools ## The same with the race detector in the agents and the operator (needs root)
	@hack/install-tools gcc
	nice -n 19 $(ROOMY) CGO_ENABLED=1 go build $(RACE_FLAGS) -o bin/edgelb-race .
	$(call run-chaos,edgelb-race)
