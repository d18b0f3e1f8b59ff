#!/bin/bash
# ./dev stage: builds the product, installs it inside the build folder, and prints where.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need build
configure
stage_product
echo "$stage"
