#!/bin/sh
# Boots five blank Talos machines under QEMU, runs `make test-cloud` on them, and removes them.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
cd "$root"
net=${NETWORK:-10.5.0}
mkdir -p "${RESULTS:=$root/.real-cloud}"
folder=$(mktemp -d "$RESULTS/qemu-XXXXXX")
# The path of a machine's socket must fit in 107 bytes, which one below the checkout may not.
state=$(mktemp -d /tmp/talostack-XXXXXX)

python3 -c 'from lab.install import python; python.project()'
.venv/bin/python -c 'from lab.install import conda; conda.cluster_tools()'
tools=$(.venv/bin/python -c 'from lab.install import conda; print(conda.cluster_tools() / "bin")')

cluster() {
    # talosctl writes configs of its own into the working folder. No machine gets them.
    (cd "$state" && sudo "$tools/talosctl" cluster "$@" --name talostack --state "$state")
}

remove() {
    cluster destroy --save-cluster-logs-archive-path "$folder/consoles.tar.gz"
    sudo rm -rf "$state"
    echo "The machines' consoles are in $folder/consoles.tar.gz."
}
trap remove EXIT
trap 'exit 130' INT TERM

cluster create qemu --presets iso,maintenance --talos-version v1.12.5 --cidr "$net.0/24" \
    --controlplanes 3 --workers 2 --disks virtio:10GiB --talosconfig-destination "$state/talosconfig"

# talosctl gives the host the first address, and the machines those that follow.
cat > "$folder/site.yaml" <<YAML
controlPlane:
  vip: {address: $net.50}
  machines:
    qemu-a: {address: $net.2, installDisk: /dev/vda}
    qemu-b: {address: $net.3, installDisk: /dev/vda}
    qemu-c: {address: $net.4, installDisk: /dev/vda}
workers:
  general:
    machines:
      qemu-d: {address: $net.5, installDisk: /dev/vda}
      qemu-e: {address: $net.6, installDisk: /dev/vda}
YAML
PATH=$tools:$PATH make test-cloud SITE="$folder/site.yaml"
