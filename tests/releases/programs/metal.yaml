name: kept-metal
runtime: yaml

resources:
  kept:
    type: talostack:index:TalosCluster
    properties:
      talos:
        version: v1.12.6
        certSans: [talos.example.com]
        registries:
          docker.io: {mirrors: ["https://mirror.example"], username: me, password: a-throwaway-password}
        configPatches:
          - machine: {sysctls: {vm.swappiness: "10"}}
          - fn::secret: "machine: {env: {NOTE: a-throwaway-secret}}"
      kubernetes: {version: 1.34.3, imageMaxAge: 7d}
      issueJoinToken: true
      certificates: {talosCaGeneration: 2}
      labels: {team: platform}
      controlPlane:
        vip: {address: 192.0.2.10}
        machines:
          kept-a: {address: 192.0.2.11, installDisk: /dev/sda}
      workers:
        general:
          labels: {node-role.kubernetes.io/general: ""}
          taints: {soft: PreferNoSchedule}
          machines:
            kept-b: {address: 192.0.2.12, installDiskSelector: {size: ">= 20GB"}}
  edge:
    type: talostack:index:WorkerPool
    properties:
      joinToken: ${kept.joinToken}
      talos: {version: v1.12.6}
      kubernetes: {version: 1.34.3}
      machines:
        kept-c: {address: 192.0.2.13, installDisk: /dev/sda}

outputs:
  kubeconfig: ${kept.kubeconfig}
  talosconfig: ${kept.talosconfig}
  secretsBundle: ${kept.secretsBundle}
  joinToken: ${kept.joinToken}
  nodes: ${kept.nodes}
  machineConfigs: ${kept.machineConfigs}
  poolConfigs: ${edge.machineConfigs}
