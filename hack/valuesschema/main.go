// Command valuesschema copies the specs of EdgePool and EdgePeer from their CRDs
// into the definitions of a chart's values schema, and leaves the rest as written.
package main

import (
	"encoding/json"
	"fmt"
	"os"

	"sigs.k8s.io/yaml"

	"github.com/edgelb/edgelb/config/crd"
)

type object = map[string]any

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: valuesschema values.schema.json")
		os.Exit(2)
	}
	if err := update(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "valuesschema:", err)
		os.Exit(1)
	}
}

func update(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var schema object
	if err := json.Unmarshal(text, &schema); err != nil {
		return err
	}
	for _, manifest := range crd.Manifests() {
		var definition struct {
			Spec struct {
				Names    struct{ Kind string }
				Versions []struct {
					Schema struct {
						OpenAPIV3Schema struct{ Properties struct{ Spec object } }
					}
				}
			}
		}
		if err := yaml.Unmarshal(manifest, &definition); err != nil {
			return err
		}
		if kind := definition.Spec.Names.Kind; kind == "EdgePool" || kind == "EdgePeer" {
			spec := strict(definition.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties.Spec)
			spec["properties"].(object)["labels"] = object{"$ref": "#/definitions/strings"}
			schema["definitions"].(object)[kind] = spec
		}
	}
	if text, err = json.MarshalIndent(schema, "", "  "); err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}

// strict keeps the keywords that JSON Schema shares with OpenAPI, and refuses unknown keys.
func strict(open object) object {
	schema := object{}
	for keyword, value := range open {
		switch keyword {
		case "properties":
			properties := object{}
			for name, property := range value.(object) {
				properties[name] = strict(property.(object))
			}
			schema[keyword], schema["additionalProperties"] = properties, false
		case "items", "additionalProperties":
			schema[keyword] = strict(value.(object))
		case "type", "enum", "required", "pattern", "minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength":
			schema[keyword] = value
		}
	}
	return schema
}
