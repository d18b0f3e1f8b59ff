#!/bin/bash
# ./dev package: builds a .deb in build/, and prints its path.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need build package
configure
stage_product
"$root/scripts/make-deb.sh" "$stage" "$root/build"
