name: talostack-mixed
runtime: yaml
description: A control plane on OpenStack, with workers there and on bare metal
packages: {talostack: ../..}

resources:
  mixed:
    type: talostack:index:TalosCluster
    properties:
      talos: {version: v1.12.6}
      kubernetes: {version: 1.34.3}
      openstack:
        externalNetwork: public
        allow: {talos: [198.51.100.0/24]}
        # The machines' network must be routed to this one, without NAT.
        network: {cidr: 10.20.0.0/24}
      controlPlane: {count: 1, flavor: medium}
      workers:
        general: {count: 1, flavor: medium}
        rack:
          machines:
            mixed-a: {address: 192.0.2.21, installDisk: /dev/sda}
            mixed-b: {address: 192.0.2.22, installDisk: /dev/sda}

outputs:
  kubeconfig: ${mixed.kubeconfig}
  talosconfig: ${mixed.talosconfig}
  nodes: ${mixed.nodes}
