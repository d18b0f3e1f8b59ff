#!/bin/bash
# ./dev test [FILTER]: runs the Catch2 programs and the pytest scenarios, and counts the results.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

passed=0 failed=0 skipped=0
results=$(mktemp -d)
trap 'rm -rf "$results"' EXIT

run_unit_program() {
  local name status=0 verdicts failures
  name=$(basename "$1")
  verdicts=$results/$name.verdicts
  : >"$verdicts"
  say "running $name"
  timeout 900 "$build/$1" --reporter console --reporter "automake::out=$verdicts" \
    </dev/null &>"$results/$name.log" || status=$?
  failures=$(grep -c '^:test-result: FAIL' "$verdicts" || true)
  passed=$((passed + $(grep -c '^:test-result: PASS' "$verdicts" || true)))
  skipped=$((skipped + $(grep -c '^:test-result: SKIP' "$verdicts" || true)))
  # A program that crashes may not get to report it. Status 4 means that everything was skipped.
  if ((status != 0 && status != 4 && failures == 0)); then failures=1; fi
  failed=$((failed + failures))
  if ((status != 0)) || grep -q '^:test-result: SKIP' "$verdicts"; then
    { echo "==== $name, status $status" && cat "$results/$name.log"; } >>"$results/details"
  fi
}

scenario_count() {
  grep -o '<testsuite [^>]*>' "$results/scenarios.xml" | sed -E "s/.* $1=\"([0-9]+)\".*/\1/"
}

run_scenarios() {
  local status=0 failures=0 skips
  OMOS_TEST_PREFIX=$stage /usr/bin/python3 -m pytest --junitxml "$results/scenarios.xml" "$@" \
    </dev/null || status=$?
  if [[ -s $results/scenarios.xml ]]; then
    failures=$(($(scenario_count failures) + $(scenario_count errors)))
    skips=$(scenario_count skipped)
    passed=$((passed + $(scenario_count tests) - failures - skips))
    skipped=$((skipped + skips))
  fi
  # Status 5 means that no test was selected.
  if ((status != 0 && status != 5 && failures == 0)); then failures=1; fi
  failed=$((failed + failures))
}

filter=${1:-}
extra=("${@:2}")
need build test
configure
cd "$root"

mapfile -t programs < <(targets_where '.type == "executable" and (.name | endswith("-tests"))')
if [[ -z $filter ]]; then
  scenarios=(tests/e2e -n "$((jobs < 4 ? jobs : 4))" --dist loadfile)
elif [[ -e ${filter%%::*} && $filter == *.py* ]]; then
  programs=() scenarios=("$filter")
else
  mapfile -t programs < <(printf '%s\n' "${programs[@]}" | grep -F -e "/$filter-tests" -e "/$filter/")
  scenarios=(tests/e2e -k "$filter")
  # A folder of unit tests selects only the scenario files that are named after it.
  if ((${#programs[@]})); then mapfile -t scenarios < <(compgen -G "tests/e2e/test_*$filter*.py"); fi
fi

if ((${#scenarios[@]})); then
  stage_product
  build_targets tests/elf_check/elf-check tests/elf_check/elf-write
fi
build_targets "${programs[@]}"
if [[ ${DEV_SANITIZE:-} == 1 ]]; then
  # A daemon has no standard error, and is started again if it dies, so its reports go to files.
  export ASAN_OPTIONS=verify_asan_link_order=0:log_path=$results/sanitizer
  export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1:log_path=$results/sanitizer
fi
for program in "${programs[@]}"; do run_unit_program "$program"; done
((${#scenarios[@]} == 0)) || run_scenarios "${scenarios[@]}" "${extra[@]}"

for report in "$results"/sanitizer.*; do
  if [[ ! -f $report ]] || grep -q 'LeakSanitizer does not work under ptrace' "$report"; then continue; fi
  cat "$report"
  failed=$((failed + 1))
done
[[ ! -f $results/details ]] || cat "$results/details"
((passed + failed + skipped)) || say "no test matches '$filter'"
summary="$passed passed, $failed failed"
((skipped == 0)) || summary+=", $skipped skipped"
echo "$summary"
((failed == 0 && passed + skipped > 0))
