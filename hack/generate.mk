.PHONY: generate check-generated

generate: ## Write the deep copies, CRDs, RBAC, eBPF objects and kustomize manifests
	@hack/install-tools go helm clang-14 llvm-strip-14
	@hack/generate

check-generated: ## Fail if make generate would change a file
	@hack/install-tools go helm clang-14 llvm-strip-14
	@hack/generate --check
