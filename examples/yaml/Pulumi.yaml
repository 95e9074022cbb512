name: talostack-yaml
runtime: yaml
description: Three control planes and two workers
packages: {talostack: ../..}

# The defaults suit the lab. On your own cloud, set each with `pulumi config set`.
config:
  allow: {type: string, default: 198.51.100.0/24}
  externalNetwork: {type: string, default: public}
  controlPlaneFlavor: {type: string, default: medium}
  workerFlavor: {type: string, default: large}

resources:
  demo:
    type: talostack:index:TalosCluster
    properties:
      talos: {version: v1.12.6}
      kubernetes: {version: 1.34.3}
      openstack:
        externalNetwork: ${externalNetwork}
        allow:
          talos: ["${allow}"]
          kubernetes: ["${allow}"]
      controlPlane:
        count: 3
        flavor: ${controlPlaneFlavor}
      workers:
        general:
          count: 2
          flavor: ${workerFlavor}

outputs:
  kubeconfig: ${demo.kubeconfig}
  talosconfig: ${demo.talosconfig}
  endpoint: ${demo.endpoint}
  nodes: ${demo.nodes}
