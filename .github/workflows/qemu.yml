name: Real Talos

on:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  qemu:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends qemu-system-x86 ovmf ipxe-qemu iptables
      - run: tools/qemu.sh
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: consoles
          path: .real-cloud/qemu-*/consoles.tar.gz
          include-hidden-files: true
