// Package report keeps the benchmarks' samples, judges them against the
// targets, and writes the tables and the plot.
package report

import (
	"encoding/json"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
)

// A Key names a series of samples.
type Key struct {
	Metric  Metric
	Subject Subject
	// Size is the number of Services that were loaded besides the measured ones, or the size that the table's title names.
	Size int
}

// A Series has one sample a repeat, in its metric's unit.
type Series struct {
	Key
	Samples []float64
}

// Median returns the middle sample.
func (s Series) Median() float64 { return Quantile(s.Samples, 0.5) }

// Quantile interpolates between the two nearest values. There must be at least one.
func Quantile[T ~float64 | ~int64](values []T, q float64) T {
	sorted := slices.Sorted(slices.Values(values))
	position := q * float64(len(sorted)-1)
	below, above := sorted[int(position)], sorted[int(math.Ceil(position))]
	return below + T(float64(above-below)*(position-math.Floor(position)))
}

// Results are the samples in a directory.
type Results struct {
	// Machine describes the hardware and the programs.
	Machine string
	// MainSize is the number of Services at which the targets are judged.
	MainSize int
	Series   []Series

	dir string
	// renewed has the series that this process has added to.
	renewed map[Key]bool
}

const samplesFile = "samples.json"

// Open reads what earlier runs left in dir, so that one section can be run again alone.
func Open(dir string) (*Results, error) {
	r := &Results{dir: dir, renewed: map[Key]bool{}}
	content, err := os.ReadFile(filepath.Join(dir, samplesFile))
	if errors.Is(err, fs.ErrNotExist) {
		return r, os.MkdirAll(dir, 0o755)
	} else if err != nil {
		return nil, err
	}
	return r, json.Unmarshal(content, r)
}

// Add appends a sample. A series from an earlier run is replaced, not extended.
func (r *Results) Add(key Key, sample float64) {
	i := r.index(key)
	if i < 0 {
		i, r.Series = len(r.Series), append(r.Series, Series{Key: key})
	}
	if !r.renewed[key] {
		r.Series[i].Samples, r.renewed[key] = nil, true
	}
	r.Series[i].Samples = append(r.Series[i].Samples, sample)
}

// Save writes the samples, the tables and the plots.
func (r *Results) Save() error {
	samples, err := json.Marshal(r)
	if err != nil {
		return err
	}
	for name, content := range map[string]string{
		samplesFile: string(samples), "report.md": r.Markdown(), "performance.svg": r.Plot(), "performance-edge.svg": r.EdgePlot(),
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(r.dir, name), []byte(content), 0o644))
	}
	return err
}

func (r *Results) index(key Key) int {
	return slices.IndexFunc(r.Series, func(s Series) bool { return s.Key == key })
}

func (r *Results) find(metric Metric, subject Subject, size int) (Series, bool) {
	i := r.index(Key{metric, subject, size})
	if i < 0 {
		return Series{}, false
	}
	return r.Series[i], true
}

// sizes returns those at which any of the metrics was measured, in order.
func (r *Results) sizes(metrics ...Metric) (sizes []int) {
	for _, s := range r.Series {
		if slices.Contains(metrics, s.Metric) {
			sizes = append(sizes, s.Size)
		}
	}
	slices.Sort(sizes)
	return slices.Compact(sizes)
}
