"""TalosCluster and WorkerPool, as Pulumi components."""
