.PHONY: generate check-generated

generate: ## Write the deep copies, CRDs, RBAC and kustomize manifests
	@hack/install-tools go helm
	@hack/generate

check-generated: ## Fail if make generate would change a file
	@hack/install-tools go helm
	@hack/generate --check
