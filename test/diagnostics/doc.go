// Package diagnostics tests what tells an administrator how edgelb is doing: the command line, the metrics and the alerts.
package diagnostics
