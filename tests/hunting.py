"""A good, a bad and a harmless build, and dumps of passes made from them."""

from tests.paths import EXAMPLE, FIXTURES

BEFORE, AFTER = EXAMPLE / "before", EXAMPLE / "after"
GOOD, BAD, HARMLESS = (
    FIXTURES / "rules/in-place-update-lost" / f"{v}.hlo" for v in ("base", "fires", "near")
)


def pipeline(folder, *steps, called="main", module="0001.jit_step", **others):
    """A dump with a file for each (pass, content). `others` are `start`, `final` and `options`."""
    folder.mkdir(exist_ok=True)
    ends = {
        "start": "before_optimizations.txt",
        "final": "gpu_after_optimizations.txt",
        "options": "debug_options",
    }
    files = {f"{n:04}.{called}.after_{name}.before_next.txt": file for n, (name, file) in enumerate(steps)}
    for end, file in {**files, **{ends[kind]: file for kind, file in others.items()}}.items():
        (folder / f"module_{module}.{end}").write_text(file if isinstance(file, str) else file.read_text())
    return folder
