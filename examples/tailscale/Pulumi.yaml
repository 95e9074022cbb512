name: talostack-tailscale
runtime: yaml
description: A cluster with no public address, reached over a tailnet
packages: {talostack: ../..}

config:
  # pulumi config set --secret authKey
  authKey: {type: string, secret: true}
  tailnet: {type: string, default: lab-tailnet.example}

resources:
  hidden:
    type: talostack:index:TalosCluster
    properties:
      talos: {version: v1.12.6}
      kubernetes: {version: 1.34.3}
      tailscale:
        authKey: ${authKey}
        tailnet: ${tailnet}
      # The router is only the nodes' way out.
      openstack: {externalNetwork: public}
      controlPlane:
        count: 3
        flavor: medium
        # A server is not on the tailnet before it has its config, so Nova has to hand that over, with the CAs' keys.
        exposeKeysInUserData: true
      workers:
        general: {count: 1, flavor: medium}

outputs:
  kubeconfig: ${hidden.kubeconfig}
  talosconfig: ${hidden.talosconfig}
  nodes: ${hidden.nodes}
