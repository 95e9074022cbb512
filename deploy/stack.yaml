# One cluster under the Pulumi Kubernetes Operator. See docs/how-to/gitops.md.
apiVersion: v1
kind: ServiceAccount
metadata: {name: talostack, namespace: clusters}
---
# The workspace's agent asks the API server who is calling it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: talostack-auth-delegator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects:
  - {kind: ServiceAccount, name: talostack, namespace: clusters}
---
apiVersion: pulumi.com/v1
kind: Stack
metadata: {name: prod, namespace: clusters}
spec:
  serviceAccountName: talostack
  stack: prod
  projectRepo: https://git.example.com/platform/clusters.git
  branch: main
  repoDir: prod
  # Without a new commit too: that repairs drift, and starts what waited for a window.
  continueResyncOnCommitMatch: true
  resyncFrequencySeconds: 600
  # A suspended or rebooting server fails it. See docs/how-to/repair.md.
  refresh: true
  retryOnUpdateConflict: true
  # Deleting this object must not delete the cluster.
  destroyOnFinalize: false
  # This and PULUMI_PARALLEL are for a cloud that limits requests. See docs/how-to/troubleshooting.md.
  config:
    openstack:maxRetries: "1000"
  envRefs:
    PULUMI_PARALLEL:
      type: Literal
      literal: {value: "8"}
    PULUMI_BACKEND_URL:
      type: Secret
      secret: {name: prod, key: backend}
    PULUMI_CONFIG_PASSPHRASE:
      type: Secret
      secret: {name: prod, key: passphrase}
    OS_AUTH_URL:
      type: Literal
      literal: {value: "https://keystone.example.com/v3"}
    OS_APPLICATION_CREDENTIAL_ID:
      type: Secret
      secret: {name: prod, key: applicationCredentialId}
    OS_APPLICATION_CREDENTIAL_SECRET:
      type: Secret
      secret: {name: prod, key: applicationCredentialSecret}
  workspaceTemplate:
    spec:
      image: registry.example.com/talostack:0.1.0
      podTemplate:
        spec:
          # Time for Pulumi to wind down and give its lock back.
          terminationGracePeriodSeconds: 300
          containers:
            - name: pulumi
