name: addons
runtime: yaml
description: A cluster with every add-on
packages: {talostack: ../..}

config:
  allow: {type: string, default: 198.51.100.0/24}
  externalNetwork: {type: string, default: public}
  flavor: {type: string, default: medium}
  hubKubeconfig: {type: string, secret: true}
  gitToken: {type: string, secret: true}
  rancherUrl: {type: string}
  rancherToken: {type: string, secret: true}

variables:
  cluster:
    kubeconfig: ${demo.kubeconfig}
    clusterId: ${demo.clusterId}
    machineConfigs: ${demo.machineConfigs}
    mtu: ${demo.mtu}
    subnetId: ${demo.subnetId}
    externalNetworkId: ${demo.externalNetworkId}

resources:
  demo:
    type: talostack:index:TalosCluster
    properties:
      talos: {version: v1.12.6}
      kubernetes: {version: 1.34.3, cni: none, kubeProxy: false, externalCloudProvider: true}
      openstack:
        externalNetwork: ${externalNetwork}
        network: {cidr: 10.0.0.0/24}
        allow: {talos: ["${allow}"]}
      controlPlane: {count: 3, flavor: "${flavor}"}
      workers:
        general: {count: 2, flavor: "${flavor}"}

  cilium:
    type: talostack:index:Cilium
    properties:
      cluster: ${cluster}
      values: {bpf: {masquerade: true}}

  controller:
    type: talostack:index:CloudController
    properties:
      cluster: ${cluster}
    options:
      dependsOn: ["${cilium}"]

  cinder:
    type: talostack:index:CinderCsi
    properties:
      cluster: ${cluster}
    options:
      dependsOn: ["${controller}"]

  rancher:
    type: talostack:index:Rancher
    properties:
      cluster: ${cluster}
      url: ${rancherUrl}
      token: ${rancherToken}
      owners: [alice]
      members: [bob, "group:developers"]

  argocd:
    type: talostack:index:ArgoCd
    properties:
      cluster: ${cluster}
      hub: {kubeconfig: "${hubKubeconfig}"}
      project: {admins: [platform], users: [developers]}
      repository: {url: "https://git.example/apps.git", username: talostack, password: "${gitToken}"}
      apps: {path: clusters/demo, helm: true}
      rancherClusterId: ${rancher.rancherClusterId}

  flux:
    type: talostack:index:Flux
    properties:
      cluster: ${cluster}
      hub: {kubeconfig: "${hubKubeconfig}"}
      path: clusters/demo

outputs:
  cluster: ${cluster}
  dashboard: ${rancher.dashboardUrl}
