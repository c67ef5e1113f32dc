#!/bin/sh
# Breaks the cost model, the ledger and the policy in small ways, and counts how many breaks the tests catch.
#
#     sh benchmarks/mutation.sh [SAMPLE]      needs mutmut 3; tries a seeded sample of the mutants [400]
#
# It works in a copy, away from the corpus of real dumps, so only the project's own fixtures count.
set -eu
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
    "tests/test_cost.py", "tests/test_gate.py", "tests/test_ledger.py", "tests/test_rules.py", "tests/test_screens.py",
    "-k", "not at_once",
]
END
export PYTHONPATH=
# Asking for a mutant that does not exist writes them all, and runs none.
mutmut run none >/dev/null 2>&1 || true
mutmut results --all true | cut -d: -f1 | tr -d ' ' >all.txt
python -c "import random; print(*random.Random(0).sample(open('all.txt').read().split(), ${1:-400}))" >sample.txt
xargs mutmut run --max-children 2 <sample.txt >run.log
echo "$(wc -l <all.txt) mutants, of which the sample gave:"
mutmut results --all true | grep -v "not checked" | tee results.txt | cut -d: -f2 | sort | uniq -c
echo "See them with: cd $copy && mutmut results"
