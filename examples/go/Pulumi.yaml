name: talostack-go
runtime: go
description: A control plane and a worker, on two machines that wait in Talos's maintenance mode
packages: {talostack: ../..}
