"""Whether plain upgrades of jax stay quiet on CPU: `python -m benchmarks.upgrades ENVS`.

ENVS holds a virtual environment for each release, named like `cpu-0.6.2`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import hlodiff

UPGRADES = {
    "mlp_adam": ("0.4.30", "0.4.38"),
    "heat": ("0.4.38", "0.6.2"),
    "nbody": ("0.6.2", "0.8.2"),
    "gru": ("0.6.2", "0.10.2"),
    "kmeans": ("0.8.2", "0.12.1"),
}


def dump(environments: Path, release: str, program: str, folder: Path) -> float:
    """Returns the program's CPU time in ms."""
    asks_for_code = tuple(map(int, release.split("."))) >= (0, 11)
    flags = f"--xla_dump_to={folder}" + (" --xla_dump_emitter_re=llvm" if asks_for_code else "")
    python = environments / f"cpu-{release}" / "bin" / "python"
    script = Path(__file__).with_name("upgrade_programs.py")
    settings = {**os.environ, "XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu"}
    return float(subprocess.check_output([python, script, program], env=settings))


def main(environments: Path) -> None:
    for program, releases in UPGRADES.items():
        with tempfile.TemporaryDirectory() as folder:
            before, after = (dump(environments, r, program, Path(folder, r)) for r in releases)
            diff = hlodiff.diff(Path(folder, releases[0]), Path(folder, releases[1]))
        warnings = [finding.rule for finding in diff.findings if finding.is_new_warning]
        print(f"{program:10}{' -> '.join(releases):20}measured {after / before:.2f}x  {warnings or 'quiet'}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
