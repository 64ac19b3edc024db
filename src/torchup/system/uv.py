"""Running uv with the site's pip settings."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from torchup.system.config import Config
from torchup.system.errors import TorchupError
from torchup.system.host import Host
from torchup.system.pip_settings import PipSettings
from torchup.system.trust import bundle_file

# Each of these would change which packages uv picks, or where it puts them.
_IGNORED = (
    *("UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE", "UV_TORCH_BACKEND", "UV_PYTHON", "UV_SYSTEM_PYTHON"),
    *("UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_REQUIRE_HASHES", "UV_NO_VERIFY_HASHES", "UV_VENV_CLEAR"),
)


def uv_program(host: Host) -> str:
    try:
        from uv import find_uv_bin

        return os.fspath(find_uv_bin())
    except (ImportError, FileNotFoundError):
        found = host.which("uv")
    if found is None:
        raise TorchupError(
            "uv, which torchup depends on, is missing", "install torchup again with its dependencies"
        )
    return found


def network_variables(settings: PipSettings, config: Config) -> dict[str, str | None]:
    """pip's certificates and proxy, as uv and most other programs read them."""
    variables: dict[str, str | None] = {"UV_SYSTEM_CERTS": "1"}
    if settings.certificates or sys.platform == "linux":  # elsewhere the system's store is no file
        variables = {
            "SSL_CERT_FILE": bundle_file(settings.certificates, config.cache_dir),
            "SSL_CERT_DIR": None,
        }
    if settings.client_cert:
        variables["SSL_CLIENT_CERT"] = settings.client_cert
    if settings.proxy:
        variables.update(
            dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), settings.proxy)
        )
    return variables


def uv_variables(
    settings: PipSettings,
    config: Config,
    indexes: Sequence[str] | None = None,
    find_links: Sequence[str] | None = None,
) -> dict[str, str | None]:
    """Variables for uv. Addresses go here, since every user of a login node can read a command line.

    ``indexes`` (the last is the default one) and ``find_links`` replace pip's.
    """
    if indexes is None:
        indexes = [*settings.extra_index_urls, settings.index_url or ""]
    # uv finds a locked wheel in its cache only under its index's exact spelling.
    indexes = [index.rstrip("/") for index in indexes]
    links = settings.find_links if find_links is None else find_links
    variables: dict[str, str | None] = {
        **dict.fromkeys(_IGNORED),
        **network_variables(settings, config),
        "UV_DEFAULT_INDEX": (indexes[-1] if indexes else None) or None,
        "UV_INDEX": " ".join(indexes[:-1]) or None,
        "UV_FIND_LINKS": ",".join(links) or None,
        "UV_INDEX_STRATEGY": "unsafe-best-match",  # pip's rule, which the site's settings were written for
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_NO_WRAP": "1",
        "UV_HTTP_TIMEOUT": str(max(int(settings.timeout_s), 30)),
    }
    if settings.trusted_hosts:
        variables["UV_INSECURE_HOST"] = " ".join(settings.trusted_hosts)
    if settings.uses_keyring:
        variables["UV_KEYRING_PROVIDER"] = "subprocess"
    if config.cache_dir_is_set:
        variables["UV_CACHE_DIR"] = str(config.cache_dir / "uv")
    return variables
