"""CURVE key files: NAME.secret is an identity, and every *.public beside it is admitted."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

import zmq

from evokm_ports.wire import PortError

FULL, READ_ONLY = "full", "read-only"
SERVER = "node"  # the name of the name server's key
_Z85 = re.compile(r"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")


@dataclass(frozen=True)
class Keys:
    """Our key pair, the name server's public key, and the role of each admitted key."""

    public: str
    secret: str = field(repr=False)
    name_server: str
    roles: dict[str, str]

    @classmethod
    def load(cls, secret_file: str | os.PathLike[str]) -> Keys:
        path = Path(secret_file)
        # systemd hands a service the secret that its user may not read where it lies.
        handed = Path(os.environ.get("CREDENTIALS_DIRECTORY", path.parent), path.name)
        own = _read(path if os.access(path, os.R_OK) else handed, "public", "secret")
        server = _read(path.with_name(f"{SERVER}.public"), "public")
        listed = [_read(file, "public") for file in path.parent.glob("*.public")]
        roles = {key["public"]: FULL if key.get("role") == FULL else READ_ONLY for key in listed}
        return cls(own["public"], own["secret"], server["public"], roles)

    @classmethod
    def from_environment(cls) -> Keys | None:
        path = os.environ.get("EVOKM_KEYS")
        return cls.load(path) if path else None


def create(folder: Path, name: str, read_only: bool = False) -> Path:
    """Write a new key pair and return its secret file. Never overwrites one."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise PortError("bad_request", f"a key's name is letters, digits, - and _, not {name!r}")
    secret_file, public_file = folder / f"{name}.secret", folder / f"{name}.public"
    if secret_file.exists() or public_file.exists():
        raise PortError("name_in_use", f"{folder} already holds a key called {name}")
    public, secret = (key.decode() for key in zmq.curve_keypair())
    folder.mkdir(parents=True, exist_ok=True)
    with open(os.open(secret_file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        print(json.dumps({"public": public, "secret": secret}), file=file)
    role = READ_ONLY if read_only else FULL
    public_file.write_text(json.dumps({"public": public, "role": role}) + "\n")
    return secret_file


def _read(path: Path, *fields: str) -> dict[str, str]:
    try:
        content: dict[str, str] = json.loads(path.read_text(encoding="utf-8-sig"))
        if all(_Z85.fullmatch(content[name]) for name in fields):
            return content
    except OSError as error:
        raise PortError("forbidden", f"cannot read the key file {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        pass
    raise PortError("forbidden", f"{path} is not a {fields[-1]} key file made by `evokm keys`")
