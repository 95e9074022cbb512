name: talostack-metal
runtime: yaml
description: Five machines that wait in Talos's maintenance mode, and no cloud
packages: {talostack: ../..}

resources:
  rack:
    type: talostack:index:TalosCluster
    properties:
      talos: {version: v1.12.6}
      kubernetes: {version: 1.34.3}
      controlPlane:
        vip: {address: 192.0.2.10}
        machines:
          rack-a: {address: 192.0.2.11, installDisk: /dev/sda}
          rack-b: {address: 192.0.2.12, installDisk: /dev/sda}
          rack-c: {address: 192.0.2.13, installDisk: /dev/sda}
      workers:
        general:
          machines:
            rack-d: {address: 192.0.2.14, installDisk: /dev/sda}
            rack-e: {address: 192.0.2.15, installDiskSelector: {size: ">= 20GB"}}

outputs:
  kubeconfig: ${rack.kubeconfig}
  talosconfig: ${rack.talosconfig}
  nodes: ${rack.nodes}
