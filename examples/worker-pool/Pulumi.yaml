name: talostack-worker-pool
runtime: yaml
description: Workers for a cluster that another stack manages
packages: {talostack: ../..}

config:
  # A stack whose cluster has issueJoinToken, and that exports its joinToken.
  clusterStack: {type: string, default: organization/platform/dev}

resources:
  cluster:
    type: pulumi:pulumi:StackReference
    properties:
      name: ${clusterStack}
  team:
    type: talostack:index:WorkerPool
    properties:
      joinToken: ${cluster.outputs["joinToken"]}
      talos: {version: v1.12.6}
      kubernetes: {version: 1.34.3}
      count: 2
      flavor: medium
      labels: {team: data}

outputs:
  nodes: ${team.nodes}
