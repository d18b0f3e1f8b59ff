#!/bin/bash
# Runs clang-tidy on one source file, unless the very same input has passed before.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

file=$1
passes=${XDG_CACHE_HOME:-${HOME:-$build}/.cache}/omos-dev/tidy

# A file that is compiled in a batch is checked alone with that batch's flags, so that it fails here
# if it lacks an #include.
units=$(cd "$build" && grep -rlF --include='*-unity*.cpp' "../$file>" -- *) || units=../../$file
compile=$(jq -r --arg units "$units" 'first(.[] | select(.file | IN($units | splits("\n")))).command' \
  "$build/compile_commands.json")
# A file that the build does not compile, such as one that a blueprint includes, gets plain flags.
if [[ -z $compile ]]; then
  compile="cc -I../.. -D_GNU_SOURCE"
  [[ $file == *.c ]] || compile="c++ -I../.. -std=c++20"
fi
eval "set -- ${compile%% -MD *}" # the database quotes its commands for the shell
[[ $1 != *ccache ]] || shift
compiler=$1
shift
cd "$build"

# clang-tidy's own flags: without the options that only GCC knows.
flags=(-Wno-unknown-warning-option -Wno-ignored-optimization-argument
  -Wno-unused-command-line-argument)
for flag; do
  case $flag in
    -fno-tree-* | -fno-ipa-* | -fno-move-* | -fno-toplevel-reorder | -fno-gnu-unique | -fno-reorder-* | -malign-data=* | -Werror) ;;
    *) flags+=("$flag") ;;
  esac
done

# The key holds no path of this checkout, so that all checkouts share their results.
describe_input() {
  clang-tidy-19 --version | grep -i version
  clang-tidy-19 --dump-config "../../$file" --
  local spelled="$file ${flags[*]}"
  spelled=${spelled//"$deps"/DEPS}
  echo "${spelled//"$root"/ROOT}"
  "$compiler" "$@" -M -MT '' "../../$file" | sed -e 's/^ *://' -e 's/\\$//' | xargs cat
}
key=$(describe_input "$@" | b2sum -l 160) || die "$file: cannot read its headers"
key=${key%% *}
[[ ! -e $passes/$key ]] || exit 0

say "clang-tidy $file"
if ! findings=$(nice clang-tidy-19 --quiet "../../$file" -- "${flags[@]}" 2>&1); then
  grep -v 'warnings\? generated' <<<"$findings"
  exit 1
fi
{ mkdir -p "$passes" && : >"$passes/$key"; } 2>/dev/null || true
