"""The name of a rank's machine, in a job that has several. It imports no torch."""

from __future__ import annotations

import os
import re
from typing import Any, Callable

from ..patches import Patch, apply, around

# Empty on one machine, which keeps its real name. sim/job/linux/gates.cc makes the others.
own = ""
NAMES = re.compile(r"node(\d+)")


def own_name(call: Callable[[], str]) -> str:
    return own or call()


def uname(call: Callable[[], os.uname_result]) -> os.uname_result:
    real = call()
    return os.uname_result((real[0], own, real[2], real[3], real[4])) if own else real


def address_of(host: Any) -> Any:
    """Each machine has an address of its own on loopback."""
    known = NAMES.fullmatch(host) if own and isinstance(host, str) else None
    return f"127.1.{int(known[1]) // 250}.{int(known[1]) % 250 + 1}" if known else host


def resolve(call: Callable[..., Any], host: Any, *args: Any, **kwargs: Any) -> Any:
    return call(address_of(host), *args, **kwargs)


def full_name(call: Callable[[str], str], name: str = "") -> str:
    host = name or own
    return host if address_of(host) != host else call(host)


def reach(call: Callable[..., Any], connection: Any, address: Any) -> Any:
    if isinstance(address, tuple) and address:
        address = (address_of(address[0]), *address[1:])
    return call(connection, address)


def take_name(name: str) -> None:
    global own
    own = name
    if name:
        apply(ON_SEVERAL_MACHINES)


# These resolve a name in C.
ON_SEVERAL_MACHINES = [
    Patch(f"socket:socket.{method}", around(reach)) for method in ("bind", "connect", "connect_ex")
]
PATCHES = [
    Patch("socket:gethostname", around(own_name)),
    Patch("platform:node", around(own_name)),
    Patch("os:uname", around(uname)),
    Patch("socket:getfqdn", around(full_name)),
    *(
        Patch(f"socket:{function}", around(resolve))
        for function in ("getaddrinfo", "gethostbyname", "gethostbyname_ex")
    ),
]
