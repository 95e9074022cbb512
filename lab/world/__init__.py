"""The daemon that turns the cloud's servers into nodes on a network, and takes orders from tests."""
