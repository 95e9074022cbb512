#!/bin/sh
# Builds the Python example in a fresh lab, and leaves it running.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
lab=$root/lab/run
folder=${TALOSTACK_LAB_STATE:-$root/.lab}/demo

"$lab" stop
"$lab" start
rm -rf "$folder"
cp -R "$root/examples/python" "$folder"
cd "$folder"
# The lab has the provider and the SDK installed.
sed -i '/^packages:/d; /virtualenv/d' Pulumi.yaml
"$lab" exec pulumi stack init demo
"$lab" exec pulumi up --yes
umask 077
for file in kubeconfig talosconfig; do
    "$lab" exec pulumi stack output --show-secrets $file > $file
done

cat <<TEXT

The cluster runs in the lab: real Pulumi, OpenStack, etcd and Kubernetes, on simulated Talos nodes.

To look around:
  cd $folder
  $lab exec kubectl --kubeconfig kubeconfig get pods --all-namespaces
  $lab exec talosctl --talosconfig talosconfig etcd members
  $lab exec pulumi preview      # after an edit of __main__.py
  $lab journal

To clean up:
  $lab stop

\$ kubectl get nodes
TEXT
"$lab" exec kubectl --kubeconfig kubeconfig get nodes
