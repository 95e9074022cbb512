name: talostack-typescript
runtime: nodejs
description: Three control planes and two workers
packages: {talostack: ../..}
