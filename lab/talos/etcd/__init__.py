"""A control plane's real etcd member, run as Talos runs it."""
