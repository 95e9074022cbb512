"""Work on nodes, which every feature shares.

Four operations need only a Session and a Target, and make their own safety checks: `maintenance.cordon_and_drain`,
`restart.reboot`, `restart.upgrade` and `leave.remove`.
"""
