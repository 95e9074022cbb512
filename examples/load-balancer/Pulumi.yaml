name: talostack-load-balancer
runtime: yaml
description: The Kubernetes API and ingress behind Octavia load balancers
packages: {talostack: ../..}

# The defaults suit the lab. On your own cloud, set each with `pulumi config set`.
config:
  allow: {type: string, default: 198.51.100.0/24}
  externalNetwork: {type: string, default: public}
  flavor: {type: string, default: medium}
  apiProvider: {type: string, default: amphora}
  ingressProvider: {type: string, default: ovn}
  controlPlanes: {type: integer, default: 3}
  workers: {type: integer, default: 2}

resources:
  demo:
    type: talostack:index:TalosCluster
    properties:
      talos: {version: v1.12.6}
      kubernetes: {version: 1.34.3}
      openstack:
        externalNetwork: ${externalNetwork}
        api:
          loadBalancer:
            provider: ${apiProvider}
        ingress:
          loadBalancer:
            provider: ${ingressProvider}
        allow:
          talos: ["${allow}"]
          kubernetes: ["${allow}"]
          ingress: ["${allow}"]
      controlPlane:
        count: ${controlPlanes}
        flavor: ${flavor}
      workers:
        general:
          count: ${workers}
          flavor: ${flavor}

outputs:
  kubeconfig: ${demo.kubeconfig}
  talosconfig: ${demo.talosconfig}
  endpoint: ${demo.endpoint}
  ingress: ${demo.ingressFloatingIp}
  nodes: ${demo.nodes}
