# make test runs TestFastPath itself, and all other tests at tc.
FAST_PATH_CASES := ^TestFastPath.

# What must not depend on the fast path, and the modes in which it is repeated.
FORWARDING_CASES := ^Test(Forwarding|Failover|TrafficControl|Neighbours)$$/^nftables$$|^Test(Direct|Chaos)$$
FAST_PATH_MODES  ?= off xdp

run-e2e = EDGELB_BINARY=$(CURDIR)/bin/edgelb hack/go-test -count 1 -vet off -timeout 18m $(TESTFLAGS) -run '$(1)' ./test/e2e

.PHONY: test-fast-path
test-fast-path: lab-tools build ## Test the fast path, and repeat the main tests with it off and at XDP (needs root)
	$(call run-e2e,$(FAST_PATH_CASES))
	for mode in $(FAST_PATH_MODES); do echo "With --fast-path=$$mode"; EDGELB_FAST_PATH=$$mode $(call run-e2e,$(FORWARDING_CASES)) || exit; done
