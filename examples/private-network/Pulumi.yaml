name: talostack-private-network
runtime: yaml
description: A cluster without floating IPs or workers, for a Pulumi that runs on the nodes' network
packages: {talostack: ../..}

resources:
  private:
    type: talostack:index:TalosCluster
    properties:
      talos: {version: v1.12.6}
      kubernetes: {version: 1.34.3, scheduleOnControlPlanes: true}
      openstack:
        network: {name: office}
      controlPlane: {count: 1, flavor: medium}

outputs:
  kubeconfig: ${private.kubeconfig}
  talosconfig: ${private.talosconfig}
  nodes: ${private.nodes}
