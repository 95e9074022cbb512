"""The sections that `talostack init` appends for our add-ons."""

from talostack.addons.rules import charts

CILIUM = f"""\
## Cilium. It needs kubernetes.cni: none, and replaces kube-proxy with kubernetes.kubeProxy: false.
# cilium:
#   chart: {{version: {charts.CILIUM.version}}}
#   values: {{hubble: {{enabled: true}}}}
"""
CLOUD_CONTROLLER = f"""\
## The OpenStack cloud controller. It needs kubernetes.externalCloudProvider: true.
## It gets an application credential of its own. To supply one, put credential: {{id, secret}} in secrets.yaml.
# cloudController:
#   chart: {{version: {charts.CLOUD_CONTROLLER.version}}}
"""
CINDER_CSI = f"""\
## Cinder volumes, with a credential as for the cloud controller.
## Set volumeZone if Cinder's zones are not named like Nova's.
# cinderCsi:
#   chart: {{version: {charts.CINDER_CSI.version}}}
#   storageClass: cinder
"""
RANCHER = """\
## Imports the cluster into Rancher. Put its token in secrets.yaml.
## Names are looked up in the login provider of the token's user. Give others as principal ids.
# rancher:
#   url: https://rancher.example
#   owners: [alice]
#   members: ["group:developers"]
"""
ARGO_CD = """\
## Hands the cluster to an Argo CD that runs on the hub, or without hub in this cluster.
## Put repository.password or repository.sshPrivateKey in secrets.yaml.
# argocd:
#   hub: {context: management}
#   project: {admins: [platform], users: [developers]}
#   repository: {url: "https://git.example/apps.git", username: git}
#   apps: {path: clusters/prod}
"""
FLUX = """\
## Hands the cluster to a Flux that runs on the hub, or without hub in this cluster.
# flux:
#   hub: {context: management}
#   source: {name: flux-system}
#   path: clusters/prod
"""
