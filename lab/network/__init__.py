"""The lab's network: a namespace per machine, with the kernel forwarding what Neutron's rules allow."""
