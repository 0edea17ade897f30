.PHONY: dist

dist: ## Build the binaries, the image archive and the chart into dist/ (VERSION, IMAGE, ARCHES)
	@hack/install-tools go helm
	@hack/dist
