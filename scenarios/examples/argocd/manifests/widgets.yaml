# A Widget is stored as v1 and listed as v2, so each list needs a conversion.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  names: {kind: Widget, plural: widgets}
  scope: Namespaced
  versions:
    - {name: v1, served: true, storage: true, schema: &schema {openAPIV3Schema: {type: object}}}
    - {name: v2, served: true, storage: false, schema: *schema}
---
apiVersion: example.com/v1
kind: Widget
metadata: {namespace: default, name: unrelated}
