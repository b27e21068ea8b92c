from typing import Annotated

from typer import Option

from offchip.base.wording import counted, in_bytes
from offchip.cli import console, options
from offchip.loading import cache as store


def cache(
    clear: Annotated[bool, Option("--clear", help="Delete every prepared model.")] = False,
    json: options.Json = False,
) -> None:
    """Show or clear the cache of prepared models.

    OFFCHIP_CACHE names its folder. `run` and `bench` leave it alone with --no-cache.
    """
    freed = store.clear() if clear else 0
    entries, size = store.usage()
    if json:
        console.show_json(
            {"folder": store.folder(), "entries": entries, "bytes": size, "freed_bytes": freed}
        )
        return
    if clear:
        console.show(f"freed {in_bytes(freed)}")
    held = counted(entries, "prepared model")
    console.show(f"{store.folder()}: {held}, {in_bytes(size)}")
