# Under contract 1.14 these patches replace those of the same declaration in declarations.yaml.
openstack:
  talos:
    configPatches:
      - {apiVersion: v1alpha1, kind: KubeletConfig, image: "mirror.example/kubelet:v1.30.0-fat", config: {systemReserved: {cpu: 1}}}
      - {apiVersion: v1alpha1, kind: VolumeConfig, name: EPHEMERAL, provisioning: {maxSize: 40GiB}}
      - {apiVersion: v1alpha1, kind: UnattendedInstallConfig, provisioning: {wipe: true}}
  controlPlane:
    configPatches:
      - {apiVersion: v1alpha1, kind: KubeAdmissionControlConfig, name: PodSecurity, configuration: {exemptions: {namespaces: [kube-system, own]}}}
      - {apiVersion: v1alpha1, kind: KubeSchedulerConfig, image: "mirror.example/scheduler:v1.32.4@sha256:1111111111111111111111111111111111111111111111111111111111111111"}
      - {apiVersion: v1alpha1, kind: KubeExternalManifestConfig, name: a, url: "https://manifests.example/a.yaml"}
      - {apiVersion: v1alpha1, kind: KubeInlineManifestConfig, name: own, manifest: "\n  apiVersion: v1\n  kind: Namespace\n  metadata: {name: own}\n"}
