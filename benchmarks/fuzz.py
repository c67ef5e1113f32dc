"""A coverage-guided fuzzer for the reader and all that follows it. Needs atheris.

python -m benchmarks.fuzz CORPUS_FOLDER -max_total_time=600 -max_len=4000
"""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["hlodiff"]):
    import hlodiff
    from hlodiff._api import diff, parse
    from hlodiff._inputs.module_texts import module_texts
    from hlodiff._syntax.printer import module_text
    from hlodiff._syntax.reader import read_module

from tests.paths import FIXTURES
from tests.rewrite import without_metadata
from tests.test_syntax import DIFFERENT, SAME

REFERENCE = parse((FIXTURES / "rules/in-place-update-lost/base.hlo").read_text())


def check(data):
    text = data.decode("utf-8", "replace")
    try:
        module = parse(text)
    except hlodiff.HloDiffError:
        return
    diff(REFERENCE, module).to_dict()
    assert diff(module, module).identical != module.partial
    if module.partial:
        return
    assert parse(module_text(module)).hash == module.hash
    try:
        plain = read_module(module_texts(text, "")[0].text, fast=False)
    except hlodiff.HloDiffError:  # the cutter does not check a computation's signature, which means nothing
        return
    assert plain.hash == module.hash


if __name__ == "__main__":
    corpus = Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    seeds = [text for pair in (*SAME.values(), *DIFFERENT.values()) for text in pair]
    for file in FIXTURES.glob("rules/*/fires.hlo"):
        seeds.append(module_text(without_metadata(parse(file.read_text()))))
    for number, seed in enumerate(seeds):
        (corpus / f"seed{number}").write_text(seed)
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
