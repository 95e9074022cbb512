name: talostack-pods
runtime: yaml
description: Kubernetes in Kubernetes. The host is the cluster of your kubeconfig.
packages: {talostack: ../..}

resources:
  nested:
    type: talostack:index:TalosCluster
    properties:
      talos: {version: v1.12.6}
      kubernetes:
        version: 1.34.3
        # These must differ from the host's.
        podCidrs: [10.200.0.0/16]
        serviceCidrs: [10.201.0.0/16]
      controlPlane:
        count: 3
        # allow: the addresses that Pulumi and kubectl run from.
        pods: {namespace: clusters, allow: [198.51.100.0/24]}
      workers:
        general:
          count: 2
          pods: {namespace: clusters, cpus: 2, memoryGb: 4}

outputs:
  kubeconfig: ${nested.kubeconfig}
  talosconfig: ${nested.talosconfig}
  nodes: ${nested.nodes}
