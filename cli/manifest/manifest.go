// Package manifest reads Kubernetes objects from files, and admits them as the API server would.
package manifest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	strictjson "sigs.k8s.io/json"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/cli/cluster"
)

// Error is one thing wrong with a file.
type Error struct {
	File string `json:"file"`
	// Line is that of a syntax error, or else the first of the object's document.
	Line    int    `json:"line,omitempty"`
	Object  string `json:"object,omitempty"`
	Field   string `json:"field,omitempty"`
	Message string `json:"message"`
}

func (e Error) Error() string {
	text := e.File
	if e.Line != 0 {
		text += fmt.Sprint(":", e.Line)
	}
	for _, part := range []string{e.Object, e.Field, e.Message} {
		if part != "" {
			text += ": " + part
		}
	}
	return text
}

// Set collects the objects of some files. Its zero value is ready.
type Set struct {
	// Namespace is for the objects that name none. It defaults to "default".
	Namespace string

	State  cluster.State
	Errors []Error
	// Admitted counts the objects in State, and Skipped those of kinds that edgelb does not read.
	Admitted, Skipped int

	// seen holds where each object was first given.
	seen map[string]Error
}

// Read adds a file's objects. It returns an error only if the file cannot be read; what is wrong in it goes to Errors.
func (s *Set) Read(ctx context.Context, name string, file io.Reader) error {
	text, err := readText(file)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	for _, d := range splitDocuments(text) {
		at := Error{File: name, Line: d.line}
		var value any
		if d.err == nil {
			var repeated []error
			repeated, d.err = strictjson.UnmarshalStrict(d.json, &value, strictjson.DisallowDuplicateFields)
			d.err = cmp.Or(d.err, errors.Join(repeated...))
		}
		if d.err != nil {
			s.refuse(at, problem{message: d.err.Error()})
		} else if value != nil {
			s.add(ctx, at, value, metav1.TypeMeta{})
		}
	}
	return ctx.Err()
}

// object is an object as JSON gives it.
type object = map[string]any

// problem is an Error without its place.
type problem struct{ field, message string }

func (s *Set) refuse(at Error, problems ...problem) {
	for _, p := range problems {
		at.Field, at.Message = p.field, p.message
		s.Errors = append(s.Errors, at)
	}
}

func textAt(o object, key string) string {
	text, _ := o[key].(string)
	return text
}

// add takes an object or a list. The items of a list such as a ServiceList may leave out their type.
func (s *Set) add(ctx context.Context, at Error, value any, implied metav1.TypeMeta) {
	o, isObject := value.(object)
	if !isObject {
		s.refuse(at, problem{message: "this is not a Kubernetes object; give each as a document with apiVersion and kind, or as an item of a List"})
		return
	}
	apiVersion, kindName := cmp.Or(textAt(o, "apiVersion"), implied.APIVersion), cmp.Or(textAt(o, "kind"), implied.Kind)
	if items, isList := o["items"].([]any); strings.HasSuffix(kindName, "List") && (isList || o["items"] == nil) {
		for i, item := range items {
			at.Object = fmt.Sprintf("items[%d]", i)
			s.add(ctx, at, item, metav1.TypeMeta{APIVersion: apiVersion, Kind: strings.TrimSuffix(kindName, "List")})
		}
		return
	}
	metadata, _ := o["metadata"].(object)
	name, namespace := textAt(metadata, "name"), cmp.Or(textAt(metadata, "namespace"), s.Namespace, corev1.NamespaceDefault)
	kind, known := kinds[kindName]
	if kind.namespaced && name != "" {
		name = namespace + "/" + name
	}
	at.Object = cmp.Or(strings.TrimSpace(kindName+" "+name), at.Object)

	version, _ := schema.ParseGroupVersion(apiVersion)
	switch ours := version.Group == v1alpha1.GroupVersion.Group; {
	case kindName == "":
		s.refuse(at, problem{"kind", "Required value"})
	case apiVersion == "":
		s.refuse(at, problem{"apiVersion", "Required value"})
	case !known && ours:
		s.refuse(at, problem{"kind", "edgelb has the kinds EdgeService, EdgePool, EdgePeer, EdgeNode and EdgeGrant"})
	case !known, apiVersion != kind.apiVersion && !kind.custom && !ours && strings.Contains(version.Group, ".") && !strings.HasSuffix(version.Group, ".k8s.io"):
		s.Skipped++ // Knative has a Service too
	case apiVersion != kind.apiVersion:
		s.refuse(at, problem{"apiVersion", fmt.Sprintf("%q must be %s", apiVersion, kind.apiVersion)})
	default:
		o["apiVersion"], o["kind"] = apiVersion, kindName
		if !kind.namespaced {
			delete(metadata, "namespace")
		} else if metadata != nil && (metadata["namespace"] == nil || metadata["namespace"] == "") {
			metadata["namespace"] = namespace
		}
		s.admit(ctx, at, kind, o)
	}
}

func (s *Set) admit(ctx context.Context, at Error, kind kind, o object) {
	problems := checkMetadata(o, kind)
	if first, repeated := s.seen[at.Object]; repeated && len(problems) == 0 {
		problems = []problem{{"metadata.name", fmt.Sprintf("the object is also at %s:%d; keep one of them", first.File, first.Line)}}
	}
	if kind.custom {
		problems = append(problems, checkCustom(ctx, o)...)
	}
	if len(problems) == 0 {
		problems = kind.store(&s.State, o)
	}
	if s.refuse(at, problems...); len(problems) > 0 {
		return
	}
	if s.Admitted++; s.seen == nil {
		s.seen = map[string]Error{}
	}
	s.seen[at.Object] = at
}
