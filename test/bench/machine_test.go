package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/edgelb/edgelb/test/lab"
)

// clockTick is the unit of CPU time in /proc.
const clockTick = 10 * time.Millisecond

func describeMachine(t *testing.T) string {
	check(t, lab.CheckMachine())
	version := func(argv ...string) string {
		out, err := exec.Command(argv[0], argv[1:]...).Output()
		if err != nil {
			t.Fatalf("the benchmarks need %s: run `make tools`: %v", argv[0], err)
		}
		return regexp.MustCompile(`\d+(\.\d+)+( \(nf_tables\)| \(legacy\))?`).FindString(string(out))
	}
	cpu := runtime.GOARCH
	if match := regexp.MustCompile(`model name\s*: (.*)`).FindStringSubmatch(readProc("/proc/cpuinfo")); match != nil {
		cpu = match[1]
	}
	return fmt.Sprintf("%d cores of %s, Linux %s, nft %s, iptables %s, kube-proxy %s, HAProxy %s.", runtime.NumCPU(), cpu,
		version("uname", "-r"), version("nft", "--version"), version("iptables", "--version"), version("kube-proxy", "--version"), version("haproxy", "-v"))
}

// readProc returns nothing for a process that has ended.
func readProc(path string) string {
	content, _ := os.ReadFile(path)
	return string(content)
}

// sumFields adds up the numbers at these positions, counted from 0.
func sumFields(text string, positions ...int) (sum int) {
	fields := strings.Fields(text)
	for _, position := range positions {
		if position < len(fields) {
			n, _ := strconv.Atoi(fields[position])
			sum += n
		}
	}
	return sum
}

// awaitCalm waits until the machine is nearly idle, so that no sample pays for the one before.
func (r *run) awaitCalm(t *testing.T) {
	t.Helper()
	const window, tolerated = 50 * time.Millisecond, 1
	busyTicks := func() int { return sumFields(readProc("/proc/stat"), 1, 2, 3, 6, 7) } // user, nice, system, irq, softirq
	for end := time.Now().Add(r.calm); time.Now().Before(end); {
		before := busyTicks()
		time.Sleep(window)
		if busyTicks()-before <= tolerated {
			return
		}
	}
	if r.calm > 0 {
		t.Logf("the machine is still busy after %v", r.calm)
	}
}

// family returns a process and its living descendants.
func family(pid int) []int {
	pids := []int{pid}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		for field := range strings.FieldsSeq(readProc(list)) {
			if child, err := strconv.Atoi(field); err == nil {
				pids = append(pids, family(child)...)
			}
		}
	}
	return pids
}

// cpuTime includes the process's children, running or ended.
func cpuTime(p *lab.Process) (total time.Duration) {
	for _, pid := range family(p.PID()) {
		_, afterName, _ := strings.Cut(readProc(fmt.Sprintf("/proc/%d/stat", pid)), ") ")
		total += clockTick * time.Duration(sumFields(afterName, 11, 12, 13, 14)) // utime, stime, cutime, cstime
	}
	return total
}

func percentOfCore(used, elapsed time.Duration) float64 {
	return 100 * float64(used) / float64(elapsed)
}

func residentMiB(pids ...int) (total float64) {
	for _, pid := range pids {
		total += float64(sumFields(readProc(fmt.Sprintf("/proc/%d/statm", pid)), 1)*os.Getpagesize()) / (1 << 20)
	}
	return total
}

// privateMiB leaves out the program's own file, which the kernel can drop and read again.
func privateMiB(pid int) float64 {
	statm := readProc(fmt.Sprintf("/proc/%d/statm", pid))
	return float64((sumFields(statm, 1)-sumFields(statm, 2))*os.Getpagesize()) / (1 << 20)
}

// watchMemory samples a process with its children until the returned function is asked for the peak.
func watchMemory(t *testing.T, p *lab.Process) (peakMiB func() float64) {
	pid := p.PID()
	return watchPeak(t, func() float64 { return residentMiB(family(pid)...) })
}

func watchPeak(t *testing.T, sample func() float64) (peak func() float64) {
	result := make(chan float64)
	go func() {
		for peak := 0.0; ; {
			peak = max(peak, sample())
			select {
			case result <- peak:
				return
			case <-t.Context().Done():
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	}()
	return func() float64 { return <-result }
}
