"""Where things are on the lab's internet. None is on loopback, which Go never sends through a proxy."""

CLOUD = "198.18.0.1"
FACTORY = "198.18.0.2"
PROXY = "198.18.0.3"
PROXY_PORT = 3128
PROXY_SOURCE = "198.51.100.3"
"""The proxy connects from here, so an allowlist that admits the default caller's range admits it too."""

FACTORY_URL = f"http://{FACTORY}"
PROXY_URL = f"http://{PROXY}:{PROXY_PORT}"
