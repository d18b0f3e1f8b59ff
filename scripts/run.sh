#!/bin/bash
# ./dev run [PROGRAM ARG...]: runs PROGRAM from an image, or gives a short tour.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need build
configure
stage_product

if (($#)); then
  need_program "$1"
  # Strict, so that even the first run comes from an image and a refusal says why.
  OMOS_STRICT=${OMOS_STRICT:-1} exec "$stage/bin/omosctl" run "$@"
fi

# The tour has a daemon and a cache of its own, and leaves neither behind.
tour=$(mktemp -d)
export PATH=$tour/bin:$stage/bin:$PATH
export OMOS_SOCKET=$tour/socket OMOS_CACHE_DIR=$tour/cache OMOS_STRICT=1
trap 'omosctl stop &>/dev/null; rm -rf "$tour"' EXIT
cd "$tour"

step() {
  printf '\n# %s\n$ %s\n' "$1" "${*:2}"
  "${@:2}"
}

# The more libraries a program has, the more there is to save. The build itself needs protoc.
for program in clang-14 clang cmake curl protoc; do
  command -v "$program" >/dev/null && break
done

step "Wrap $program: this writes a script, and builds an image of the program and its libraries." \
  omosctl wrap "$program" --into bin --allow-compiler
step "The script is a blueprint." cat "bin/$program"
step "It runs like the original, but opens no library and relocates nothing." \
  "bin/$program" --version
step "What the image holds." omosctl show "bin/$program"
step "Both ways, side by side." omosctl bench "$program" --version
