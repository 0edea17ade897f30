# RELEASE is the commit of the oldest release that must work beside this one.
RELEASE ?= 87bd09b56dad0fd51623bcd6fa42c64f596d211e

.PHONY: test-upgrade
test-upgrade: lab-tools build ## Upgrade a lab from the first release, node by node, and back (needs root)
	@hack/install-tools helm3
	rm -rf .tools/release && mkdir -p .tools/release
	git archive $(RELEASE) | tar -x -C .tools/release
	env go build -C .tools/release -buildvcs=false -o edgelb .
	EDGELB_BINARY=$(CURDIR)/bin/edgelb EDGELB_RELEASE=$(CURDIR)/.tools/release/edgelb \
		hack/go-test -tags upgrade -count 1 -vet off -timeout 20m $(TESTFLAGS) -run TestUpgrade ./test/e2e ./test/operator ./test/helm
