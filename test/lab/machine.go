package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// Root returns the checkout that holds the working directory or this program.
var Root = sync.OnceValue(func() string {
	workingDir, _ := os.Getwd()
	program, _ := os.Executable()
	for _, dir := range []string{filepath.Dir(program), workingDir} {
		for ; len(dir) > 1; dir = filepath.Dir(dir) {
			if _, err := os.Stat(filepath.Join(dir, "test/lab/lab.go")); err == nil {
				return dir
			}
		}
	}
	return workingDir
})

// CheckMachine says what this machine lacks to run a lab. It also puts the
// tools that `make tools` installs on the PATH.
var CheckMachine = sync.OnceValue(func() error {
	if os.Geteuid() != 0 {
		return errors.New("the lab needs root, to create network namespaces: run it with sudo")
	}
	if err := os.Setenv("PATH", Root()+"/.tools/bin:"+os.Getenv("PATH")+":/usr/sbin:/sbin"); err != nil {
		return err
	}
	var missing []string
	for _, tool := range []string{"ip", "tc", "nft", "iptables", "conntrack", "etcd", "kube-apiserver", "kubectl", "helm"} {
		if _, err := exec.LookPath(tool); err != nil {
			missing = append(missing, tool)
		}
	}
	if missing != nil {
		return fmt.Errorf("the lab needs %s: run `make tools`", strings.Join(missing, ", "))
	}
	return nil
})

// Binary returns the edgelb program under test: $EDGELB_BINARY, or else
// bin/edgelb, brought up to date once per process.
func Binary(t T) string {
	t.Helper()
	path, err := buildBinary()
	must(t, err)
	return path
}

var buildBinary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("EDGELB_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	path := filepath.Join(Root(), "bin/edgelb")
	_, err := output(exec.Command("go", "build", "-C", Root(), "-o", path, "."))
	return path, err
})

// output returns what a command printed. Its error holds the standard error.
func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, stderr.String())
	}
	return string(stdout), err
}
