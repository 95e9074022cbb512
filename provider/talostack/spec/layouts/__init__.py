"""Where each format of Talos's machine config keeps its settings.

Code names a setting by its path in the oldest format, such as `machine.network.hostname`. Each later layout lists
the settings that it has moved into documents of their own, and `lookup` follows those moves. Where a value changes its
form too, a place from `forms` converts it. To support a new format, add a layout module and a row to
`versions.LAYOUTS`.
"""
