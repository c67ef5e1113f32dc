"""The HLO that an xplane trace carries."""

from __future__ import annotations

from functools import partial

from hlodiff._errors import HloDiffError
from hlodiff._inputs.build import Build, Entry
from hlodiff._inputs.jaxlib_adapter import module_text_from_proto
from hlodiff._ir.model import Module
from hlodiff._syntax.reader import read_module
from hlodiff._timing.events import Origin, Profile
from hlodiff._wording import listed, natural_key


def embedded_build(profile: Profile) -> Build | None:
    """The modules that ran, in compile order; all of them if the trace does not say which ran."""
    ran = dict.fromkeys(label.origin for label in profile.totals if label.origin.module)
    origins = [origin for origin in profile.protos if origin in ran or not ran]
    if not origins:
        return None
    entries, errors = [], []
    for origin in sorted(origins, key=lambda origin: natural_key(origin.program_id)):
        source = f"{profile.source}: {origin}"
        try:
            text = module_text_from_proto(profile.protos[origin], source)
        except HloDiffError as error:
            errors.append(error)
            continue
        read = partial(read_module, text, source)
        entries.append(
            Entry(source, read, origin.module, stage="optimized", backend=profile.backend, from_protobuf=True)
        )
    if not entries:
        raise errors[0]
    lacking = listed(str(origin) for origin in ran if origin not in profile.protos)
    notes = (f"{profile.source} holds no HLO for {lacking}.",) if lacking else ()
    return Build(profile.source, tuple(entries), notes=notes, unread=tuple(map(str, errors)))


def embedded_module(profile: Profile, origin: Origin) -> Module:
    source = f"{profile.source}: {origin}"
    return read_module(module_text_from_proto(profile.protos[origin], source), source)
