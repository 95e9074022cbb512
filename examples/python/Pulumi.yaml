name: talostack-python
runtime:
  name: python
  options: {toolchain: pip, virtualenv: venv}
description: Three control planes and two workers
packages: {talostack: ../..}
