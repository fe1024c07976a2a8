{{/* Short enough for every suffix, and for a CronJob's limit of 52 characters. */}}
{{- define "kernelfleet.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}
{{- end }}

{{/* These two take (list $ COMPONENT). */}}
{{- define "kernelfleet.selector" -}}
app.kubernetes.io/name: kernelfleet
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "kernelfleet.labels" -}}
{{ include "kernelfleet.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* A value as an argument or a variable, in which Kubernetes would otherwise expand $(NAME). */}}
{{- define "kernelfleet.literal" -}}
{{ toString . | replace "$" "$$" | toJson }}
{{- end }}

{{/* A dict as a list of variables, without the empty ones. */}}
{{- define "kernelfleet.env" -}}
{{- range $name, $value := . }}
{{- if $value }}
- name: {{ $name }}
  value: {{ include "kernelfleet.literal" $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* What every pod has. Takes (list $ VALUES_OF_THE_COMPONENT). */}}
{{- define "kernelfleet.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
nodeSelector: {{ toJson ((last .).nodeSelector | default dict) }}
tolerations: {{ toJson ((last .).tolerations | default list) }}
{{- with (first .).Values.images.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "kernelfleet.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* One source of a projected volume. Takes (list SECRET KEY PATH). */}}
{{- define "kernelfleet.secretFile" -}}
- secret:
    name: {{ index . 0 | quote }}
    items: [{key: {{ index . 1 }}, path: {{ index . 2 }}}]
{{- end }}

{{- define "kernelfleet.store" -}}
{{ .Values.corpus.s3Url | default "/data/corpus" }}
{{- end }}

{{- define "kernelfleet.corpusClaim" -}}
{{ .Values.corpus.volume.existingClaim | default (printf "%s-corpus" (include "kernelfleet.name" .)) | quote }}
{{- end }}

{{/* Not empty if the corpus can be mounted on only one node at a time. */}}
{{- define "kernelfleet.corpusOnOneNode" -}}
{{ if and (not .Values.corpus.s3Url) (eq .Values.corpus.volume.accessMode "ReadWriteOnce") }}yes{{ end }}
{{- end }}

{{- define "kernelfleet.s3Env" -}}
{{- with .Values.corpus }}
{{- if .s3Url }}
{{- $region := required "corpus.s3Url needs corpus.region" .region }}
{{- $plain := hasPrefix "http://" .endpoint }}
{{- include "kernelfleet.env" (dict "AWS_REGION" $region "AWS_ENDPOINT_URL" .endpoint "AWS_ALLOW_HTTP" $plain) }}
{{- if .credentialsSecret }}
{{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
- name: {{ . }}
  valueFrom:
    secretKeyRef: {name: {{ quote $.Values.corpus.credentialsSecret }}, key: {{ . }}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
