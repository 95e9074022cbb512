"""The Kubernetes side of a node: the real control plane and etcd, and a simulated kubelet."""
