.PHONY: bench bench-quick

# SECTIONS runs part of a benchmark again, and keeps the other samples: SECTIONS=alone, crowd or peers/forwarding
SECTIONS   ?=
BENCHFLAGS ?=

define run-benchmarks
	@hack/install-tools $(LAB_TOOLS) haproxy kube-proxy
	$(if $(SECTIONS),,rm -rf bin/bench-$(1))
	EDGELB_BINARY=$(CURDIR)/bin/edgelb go test ./test/bench -count 1 -v -timeout 2h -run '^TestBenchmarks$$/$(SECTIONS)' \
		-scale $(1) -out $(CURDIR)/bin/bench-$(1) $(BENCHFLAGS)
	@cat bin/bench-$(1)/report.md
endef

bench: need-root build ## Measure edgelb beside kube-proxy and HAProxy, into bin/bench-full (40 minutes; needs root)
	$(call run-benchmarks,full)

bench-quick: need-root build ## The same at 1,000 Services, into bin/bench-quick (a few minutes; needs root)
	$(call run-benchmarks,quick)
