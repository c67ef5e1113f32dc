"""Reads every file of the corpus with the fast path and with the plain grammar, and prints it back.

Too slow for CI, whose tests do this for the smaller files: `python -m benchmarks.conformance`.
"""

import json
import sys

from hlodiff._inputs.module_texts import looks_like_hlo, module_texts
from hlodiff._syntax.printer import module_text
from hlodiff._syntax.reader import read_module
from tests.paths import SHARED


def texts():
    files = [
        SHARED / "conformance" / name
        for name in json.loads((SHARED / "conformance/expected.json").read_text())
    ]
    files += [f for f in sorted(SHARED.glob("builds/*/*/*.txt")) if looks_like_hlo(f.read_text()[:200])]
    for file in files:
        yield file, [piece.text for piece in module_texts(file.read_text(), str(file))]


def main():
    files, wrong = 0, []
    for files, (file, pieces) in enumerate(texts(), 1):  # noqa: B007
        for piece in pieces:
            fast = read_module(piece)
            printed = module_text(fast)
            if (
                printed != module_text(read_module(piece, fast=False))
                or read_module(printed).hash != fast.hash
            ):
                wrong.append(str(file))
    print(*wrong, f"{files} files, {len(wrong)} disagreements", sep="\n")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
