"""Container image references."""

import re

_FROM_FACTORY = re.compile(r".+/([\w-]+-)?installer(?P<signed>-secureboot)?/[0-9a-f]{64}([:@].*)?")
_STOCK = re.compile(r"ghcr\.io/siderolabs/installer([:@].*)?")


def repository(image: str) -> str:
    """Returns the reference without its tag and its digest."""
    return re.sub(r"(:[\w.-]+)?(@.*)?$", "", image, count=1)


def with_tag(image: str, tag: str) -> str:
    return f"{repository(image)}:{tag}"


def is_stock(installer: str) -> bool:
    return bool(_STOCK.fullmatch(installer))


def is_signed(installer: str) -> bool | None:
    """Returns whether the installer is signed for Secure Boot, going by its name. None for a build of the user's
    own."""
    if match := _FROM_FACTORY.fullmatch(installer):
        return bool(match["signed"])
    return False if is_stock(installer) else None
