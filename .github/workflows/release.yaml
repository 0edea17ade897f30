name: release
on:
  push:
    tags: ["v*"]

permissions:
  contents: write
  packages: write

jobs:
  release:
    runs-on: ubuntu-24.04
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
    - uses: actions/checkout@v4
      with: {persist-credentials: false}
    - uses: actions/setup-go@v5
      with: {go-version-file: go.mod}
    - name: Prepare
      run: |
        sudo apt-get update
        sudo apt-get install --yes debian-archive-keyring skopeo
        echo "$PWD/.tools/bin" >>"$GITHUB_PATH"
        echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
        echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
    - name: Build
      run: make check-generated dist
    - name: Push the image
      run: |
        skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        skopeo copy --all oci-archive:dist/edgelb-image.tar "docker://$IMAGE:$VERSION"
    - name: Push the chart
      run: |
        helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        helm push "dist/edgelb-$VERSION.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
    - name: Publish the release
      run: |
        flags=(--verify-tag --generate-notes)
        [[ $VERSION != *-* ]] || flags+=(--prerelease)
        gh release create "$GITHUB_REF_NAME" "${flags[@]}" dist/*
