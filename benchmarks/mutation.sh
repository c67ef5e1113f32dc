#!/bin/sh
# Breaks the cost model, the ledger and the policy in small ways, and counts how many breaks the tests catch.
#
#     sh benchmarks/mutation.sh [SAMPLE [SEED [PROCESSES]]]      needs mutmut 3; the defaults are 400, 0 and 2
#
# It works in a copy, away from the corpus of real dumps, so only the project's own fixtures count. It runs
# only the quick tests of these parts, so the whole suite catches at least as many.
set -eu
sample=${1:-400} seed=${2:-0} processes=${3:-2}
copy=${MUTATION_DIR:-$(mktemp -d)}/hlodiff
mkdir -p "$copy"
git archive HEAD | tar -x -C "$copy"
cd "$copy"
cat >>pyproject.toml <<'END'

[tool.mutmut]
source_paths = ["hlodiff"]
only_mutate = ["hlodiff/_cost/*.py", "hlodiff/_ledger/*.py", "hlodiff/_explain/policy.py", "hlodiff/_explain/claims.py"]
do_not_mutate = ["hlodiff/_cost/code/*", "hlodiff/_cost/memory/*"]
also_copy = ["benchmarks", "examples", "grammar"]
pytest_add_cli_args_test_selection = [
    "tests/test_claims.py", "tests/test_cost.py", "tests/test_cost_operations.py", "tests/test_cost_tree.py",
    "tests/test_cost_collectives.py", "tests/test_cost_runs.py", "tests/test_device_choice.py",
    "tests/test_false_passes.py", "tests/test_gate.py", "tests/test_ledger.py", "tests/test_ledger_rows.py", "tests/test_memory_causes.py",
    "tests/test_rules.py", "tests/test_screens.py", "tests/test_waste_weights.py",
    "-k", "not (at_once or swapping_the_sides)",
]
# The run that finds out which tests reach which function has just shown that they pass.
pytest_add_cli_args_clean_run = ["--collect-only"]
END
cat >>tests/conftest.py <<'END'


def pytest_collection_modifyitems(items):
    """The quickest first, since a mutant's run ends at the first failure."""
    import gc

    from mutmut.state import state

    durations = state().duration_by_test
    items.sort(key=lambda item: durations.get(item.nodeid, 0))
    gc.freeze()  # or else each collection of garbage walks the code of all mutants
END
export PYTHONPATH=
# Asking for a mutant that does not exist writes them all, and runs none.
mutmut run none --max-children "$processes" >setup.log 2>&1 || true
mutmut results --all true | cut -d: -f1 | tr -d ' ' | sort >all.txt
python -c "import random; print(*random.Random($seed).sample(open('all.txt').read().split(), $sample))" >sample.txt
xargs mutmut run --max-children "$processes" <sample.txt >run.log
echo "$(wc -l <all.txt) mutants, of which $sample with seed $seed gave:"
mutmut results --all true | grep -v "not checked" | tee results.txt | cut -d: -f2 | sort | uniq -c
echo "Those killed or timed out were caught. See the others with: cd $copy && mutmut results"
