apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  values: {{ toJson .Values | quote }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers: [{name: main, image: stand-in}]
      {{- if .Values.stuck }}
      schedulingGates: [{name: never}]
      {{- end }}
      {{- if .Values.ipam }}
      volumes: [{name: cni, hostPath: {path: /etc/cni/net.d}}]
      {{- end }}
{{- if .Values.awaits }}
---
# Helm waits for it until a node has that label.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-late
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: {{ .Release.Name }}-late}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}-late}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      nodeSelector: { {{ .Values.awaits }}: "yes"}
      containers: [{name: main, image: stand-in}]
{{- end }}
{{- if ((.Values.hubble).relay).enabled }}
{{- $made := genSelfSignedCert "hubble" nil nil (((.Values.hubble.tls).auto).certValidityDuration | default 365 | int) }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace "hubble-server-certs").data }}
---
# As in Cilium's chart, a certificate that exists is never signed again.
apiVersion: v1
kind: Secret
metadata:
  name: hubble-server-certs
type: kubernetes.io/tls
data: {{ $kept | default (dict "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key)) | toJson }}
{{- end }}
