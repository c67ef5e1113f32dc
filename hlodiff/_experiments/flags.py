"""XLA flags: from the command line, from a dump, and into XLA_FLAGS."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable

from hlodiff._errors import HloDiffError
from hlodiff._inputs.files import File

_FLAG = re.compile(r"(?:--)?(\w+)(=[^\x00]*)?", re.ASCII)
# What is dumped and where tools live, what jax sets by itself, and what a compile without a device must set.
_NOT_INHERITED = re.compile(
    r"dump|_dir$|_path$|logging|autotune|_to$|_from$|device_count|xla_pjrt_|xla_cpu_enable_fast_min_max"
)


def name_of(flag: str) -> str:
    return flag.removeprefix("--").partition("=")[0]


def split(text: str) -> list[str]:
    """The flags in the value of XLA_FLAGS."""
    try:
        return shlex.split(text)
    except ValueError as error:
        raise HloDiffError(f"cannot read the flags {text}: {str(error).lower()}.") from None


def given(words: Iterable[str]) -> tuple[str, ...]:
    """From the user. The dashes may be left out, and one word may hold several flags."""
    flags, words = [], [words] if isinstance(words, str) else words
    for word in (flag for text in words for flag in (split(text) if " --" in text else [text.strip()])):
        parts = _FLAG.fullmatch(word)
        if parts is None:
            raise HloDiffError(f"{word!r} is not an XLA flag. Write it as --xla_name=value.")
        if parts[1] == "xla_dump_to":
            raise HloDiffError("--xla_dump_to is set by hlodiff. Leave it out.")
        flags.append(f"--{parts[1]}{parts[2] or ''}")
    return tuple(flags)


def from_options(file: File) -> list[str]:
    """A dump's `.debug_options` as flags. The entries of a list are joined with commas."""
    values: dict[str, list[str]] = {}
    for key, value in re.findall(r"^(xla_\w+): (.*)$", file.text(), re.M):
        values.setdefault(key, []).append(value.strip().strip('"'))
    return [f"--{key}={','.join(items)}" for key, items in values.items()]


def inherited(flags: Iterable[str], backend: str) -> tuple[str, ...]:
    """Those of a build's flags that bear on compiling its program again."""
    others = tuple(f"--xla_{other}_" for other in ("cpu", "gpu", "tpu") if other != backend)
    kept = (f for f in flags if f.startswith("--") and not f.startswith(others))
    return merged(f for f in kept if not _NOT_INHERITED.search(name_of(f)))


def merged(flags: Iterable[str]) -> tuple[str, ...]:
    """Of two with one name, the later stays."""
    return tuple({name_of(flag): flag for flag in flags}.values())


def variable(flags: Iterable[str]) -> str:
    """The value for XLA_FLAGS, which XLA splits at blanks outside quotes."""
    return " ".join(map(_quoted, flags))


def _quoted(flag: str) -> str:
    name, _, value = flag.partition("=")
    if not re.search(r"""[\s"']""", value):
        return flag
    escaped = re.sub(r'(["\\])', r"\\\1", value)
    return f'{name}="{escaped}"'
