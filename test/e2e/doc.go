// Package e2e tests the built program in the lab, judged from the client and the router.
package e2e
