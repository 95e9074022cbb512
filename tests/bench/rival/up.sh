#!/bin/bash
# From nothing to five Ready nodes, with no pause that it could do without. `tofu init` has run.
set -euo pipefail
export TALOSCONFIG=talosconfig KUBECONFIG=kubeconfig

talosctl gen config rival https://10.0.0.10:6443 --kubernetes-version 1.34.3 --install-disk /dev/vda \
  --with-docs=false --with-examples=false --config-patch-control-plane @controlplane.patch.yaml
tofu apply -auto-approve -no-color
read -r api endpoint first <<<"$(tofu output -raw addresses)"

until talosctl --endpoints "$endpoint" --nodes "$first" bootstrap; do sleep 0.25; done
talosctl --endpoints "$endpoint" --nodes "$first" kubeconfig kubeconfig
kubectl config set-cluster rival --server "https://$api:6443"

until kubectl get --raw /readyz --request-timeout 1s; do sleep 0.25; done
ready() { kubectl get nodes --no-headers --request-timeout 5s | grep -cw Ready; }
until [ "$(ready)" = 5 ]; do sleep 0.25; done
