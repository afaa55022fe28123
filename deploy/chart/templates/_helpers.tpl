{{/* The instance keeps one release's DaemonSet from claiming another's pods. */}}
{{- define "azcni.labels" -}}
app.kubernetes.io/name: azcni
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "azcni.image" -}}
{{ .repository }}{{ with .tag }}:{{ . }}{{ end }}{{ with .digest }}@{{ . }}{{ end }}
{{- end }}

{{/*
Turns a map of settings into `env` entries, leaving out those that are unset. false and 0 are set.
A dollar sign is doubled, or kubelet would expand it.
*/}}
{{- define "azcni.variables" -}}
{{- range $name, $value := . }}
{{- if kindIs "slice" $value }}{{ $value = join "," $value }}{{ end }}
{{- if and (not (kindIs "invalid" $value)) (toString $value) }}
- name: {{ $name }}
  value: {{ toString $value | replace "$" "$$" | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* The same for our own flags, whose variables share a prefix. */}}
{{- define "azcni.env" -}}
{{- $prefixed := dict }}
{{- range $name, $value := . }}{{ $_ := set $prefixed (print "AZCNI_" $name) $value }}{{ end }}
{{- include "azcni.variables" $prefixed }}
{{- end }}
