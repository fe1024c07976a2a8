{{- if or .Values.coordinator.enabled .Values.trainer.enabled }}
# It has no rights in the cluster. It is there to carry a cloud identity for the bucket.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "kernelfleet.name" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "kernelfleet.labels" (list . "coordinator") | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- end }}
