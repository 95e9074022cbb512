"""A cloud, a network and Talos nodes on one machine, for the tests and the demo."""
