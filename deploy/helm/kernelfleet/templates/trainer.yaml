{{- if .Values.trainer.enabled }}
{{- $name := include "kernelfleet.name" . }}
{{- $trainer := .Values.trainer }}
{{- if not (or .Values.coordinator.enabled .Values.corpus.s3Url .Values.corpus.volume.existingClaim) }}
{{- fail "the trainer has no corpus: set corpus.s3Url or corpus.volume.existingClaim, or trainer.enabled=false" }}
{{- end }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $name }}-trainer
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "kernelfleet.labels" (list . "trainer") | nindent 4 }}
spec:
  schedule: {{ quote $trainer.schedule }}
  timeZone: {{ quote $trainer.timeZone }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: {{ int $trainer.activeDeadlineSeconds }}
      backoffLimit: 2
      # Bad settings (2) and a failed gate (3) would only fail again.
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: {containerName: release, operator: In, values: [2, 3]}
      template:
        metadata:
          labels: {{- include "kernelfleet.labels" (list . "trainer") | nindent 12 }}
          annotations: {{ toJson $trainer.podAnnotations }}
        spec:
          {{- include "kernelfleet.pod" (list . $trainer) | nindent 10 }}
          serviceAccountName: {{ quote $name }}
          restartPolicy: Never
          {{- if and .Values.coordinator.enabled (include "kernelfleet.corpusOnOneNode" .) }}
          affinity:
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels: {{- include "kernelfleet.selector" (list . "coordinator") | nindent 22 }}
          {{- end }}
          {{- /* As an init container, the release must succeed before the upload starts. */}}
          {{ if $trainer.upload }}initContainers{{ else }}containers{{ end }}:
            - name: release
              image: {{ quote .Values.images.full }}
              imagePullPolicy: {{ .Values.images.pullPolicy }}
              command: [kernelfleet-release]
              args:
                {{- range concat (list (include "kernelfleet.store" .) "/weights") $trainer.options }}
                - {{ include "kernelfleet.literal" . }}
                {{- end }}
              {{- include "kernelfleet.containerSecurity" . | nindent 14 }}
              resources: {{ toJson $trainer.resources }}
              terminationMessagePolicy: FallbackToLogsOnError
              env:
                {{- include "kernelfleet.s3Env" . | trim | nindent 16 }}
                {{- range $trainer.env }}
                - {{ toJson . }}
                {{- end }}
              volumeMounts:
                - {name: tmp, mountPath: /tmp}
                - {name: weights, mountPath: /weights}
                {{- if not .Values.corpus.s3Url }}
                - {name: corpus, mountPath: /data, readOnly: true}
                {{- end }}
          {{- with $trainer.upload }}
          containers:
            - name: upload
              {{- toYaml (omit . "name" "securityContext" "volumeMounts") | nindent 14 }}
              {{- include "kernelfleet.containerSecurity" . | nindent 14 }}
              volumeMounts:
                - {name: tmp, mountPath: /tmp}
                - {name: weights, mountPath: /weights, readOnly: true}
          {{- end }}
          volumes:
            - name: tmp
              emptyDir: {}
            - name: weights
              persistentVolumeClaim:
                claimName: {{ $trainer.volume.existingClaim | default (print $name "-weights") | quote }}
            {{- if not .Values.corpus.s3Url }}
            - name: corpus
              persistentVolumeClaim:
                claimName: {{ include "kernelfleet.corpusClaim" . }}
            {{- end }}
{{- end }}
