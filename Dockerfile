# `make dist` builds the same image without Docker.
FROM --platform=$BUILDPLATFORM golang:1.26-bookworm AS build
ARG TARGETARCH
WORKDIR /src
COPY hack/rootfs hack/
RUN hack/rootfs "$TARGETARCH" /rootfs
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -o /rootfs/usr/bin/edgelb \
      -ldflags "-s -w -X github.com/edgelb/edgelb/cli.linkedVersion=$VERSION" . && \
    install -D -m 644 LICENSE /rootfs/usr/share/doc/edgelb/copyright

FROM scratch
COPY --from=build /rootfs /
ENV PATH=/usr/sbin:/usr/bin
USER 65532:65532
ENTRYPOINT ["/usr/bin/edgelb"]
