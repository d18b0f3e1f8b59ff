#!/bin/bash
# ./dev bench [NAME...] [-- OPTION...]: runs the benchmarks in tests/bench against the stage.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

# A benchmark is a module that can be run; the others are helpers.
mapfile -t known < <(grep -ls '^if __name__ == "__main__"' "$root"/tests/bench/*.py |
  sed -E 's|.*/(.*)\.py$|\1|')

names=()
while (($#)) && [[ $1 != -* ]]; do
  [[ " ${known[*]} " == *" ${1//-/_} "* ]] || die "no benchmark '$1'; there are: ${known[*]}"
  names+=("${1//-/_}")
  shift
done
[[ ${1:-} != -- ]] || shift
((${#names[@]})) || names=("${known[@]}")

need build test bench
configure
stage_product

failures=()
for name in "${names[@]}"; do
  echo "== $name"
  OMOS_TEST_PREFIX=$stage PYTHONPATH=$root/tests/e2e \
    /usr/bin/python3 -u "$root/tests/bench/$name.py" "$@" </dev/null || failures+=("$name")
done
((${#failures[@]} == 0)) || die "failed: ${failures[*]}"
