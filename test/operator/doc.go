// Package operator tests the resources, the operator and the chart against a real API server.
package operator
