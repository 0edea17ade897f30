// Package bench measures edgelb beside kube-proxy and HAProxy, in one lab and
// one run. As a plain test it only checks that every measurement still works;
// `make bench` runs it at full scale. docs/performance.md gives the method.
package bench
