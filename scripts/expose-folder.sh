#!/bin/bash
# expose-folder.sh INCLUDE_FOLDER FOLDER: makes an include path on which only the source tree's
# FOLDER can be found, under its usual name. Meson calls this while it configures.
set -euo pipefail

link=$1/$2
mkdir -p "$(dirname "$link")"
ln -sfnr "$MESON_SOURCE_ROOT/$2" "$link"
