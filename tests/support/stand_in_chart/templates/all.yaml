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
