// Package helm tests the chart's life cycle with Helm 3 and 4 against a real API server.
package helm
