#!/bin/bash
# Copies LIEF, capstone and what they need from the given folders into PREFIX/lib/omos.
set -euo pipefail

bundle=$MESON_INSTALL_DESTDIR_PREFIX/lib/omos
mkdir -p "$bundle"
for folder; do
  case $folder in /usr/lib | /usr/lib64 | /usr/lib/*-linux-gnu) continue ;; esac
  for name in libLIEF.so libcapstone.so.5 libmbedx509.so.7 libmbedcrypto.so.16; do
    if [[ $folder/$name -nt $bundle/$name ]]; then install -m 644 "$folder/$name" "$bundle/$name"; fi
  done
done
