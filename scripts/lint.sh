#!/bin/bash
# ./dev lint [FILE...]: checks format and lints C, C++, shell and Python. Any finding fails it.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

files=()
for file; do
  [[ -e $file ]] || die "$file: no such file"
  files+=("$(realpath -s --relative-to "$root" "$(readlink -f "$file")")")
done
need build lint
cd "$root"
# Folders stand for the files in them, and no argument for the whole tree.
mapfile -t files < <(git -c safe.directory="$root" ls-files --cached --others --exclude-standard \
  -- "${files[@]}" | sort -u)
((${#files[@]})) || die "found no file to check"

code=() sources=() shell=() python=() typed=()
for file in "${files[@]}"; do
  [[ -f $file ]] || continue
  case $file in
    *.cc | *.c) code+=("$file") sources+=("$file") ;;
    *.h) code+=("$file") ;;
    tests/*.py) python+=("$file") ;;
    *.py) python+=("$file") typed+=("$file") ;;
    *.sh | *.bash | dev | .ci/run) shell+=("$file") ;;
  esac
done

failures=()
check() {
  local name=$1
  shift
  "$@" || failures+=("$name")
}

tidy() {
  configure
  local generated
  mapfile -t generated < <(targets_where '.type == "custom" and any(.filename[]; endswith(".h"))')
  # Generators leave headers that no target lists.
  mapfile -t -O "${#generated[@]}" generated < <(ninja -C "$build" -t targets all |
    sed -n 's/^\([^:]*\.h\): CUSTOM_COMMAND.*/\1/p')
  build_targets "${generated[@]}"
  printf '%s\0' "${sources[@]}" | xargs -0 -n 1 -P "$jobs" scripts/tidy-file.sh
}

((${#code[@]} == 0)) || check clang-format clang-format-19 --dry-run --Werror "${code[@]}"
((${#shell[@]} == 0)) || check shellcheck shellcheck --external-sources "${shell[@]}"
if ((${#python[@]})); then
  check ruff "$venv/bin/ruff" check --quiet "${python[@]}"
  check 'ruff format' "$venv/bin/ruff" format --quiet --diff "${python[@]}"
fi
if ((${#typed[@]})); then
  check mypy /usr/bin/mypy --strict --no-error-summary --python-executable "$venv/bin/python" \
    "${typed[@]}"
fi
((${#sources[@]} == 0)) || check clang-tidy tidy

((${#failures[@]} == 0)) || die "lint failed: ${failures[*]}"
echo "lint passed: $((${#code[@]} + ${#shell[@]} + ${#python[@]})) files"
