"""Clients that several packages share: for Talos, Kubernetes, the Image Factory, HTTP and Pulumi's files."""
