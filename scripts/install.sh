#!/bin/bash
# ./dev install [--prefix DIR]: builds the product and copies it into DIR.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

prefix=/usr
while (($#)); do
  case $1 in
    --prefix=?*) prefix=${1#*=} ;;
    --prefix) prefix=${2:?--prefix needs a folder} && shift ;;
    *) die "usage: ./dev install [--prefix DIR]" ;;
  esac
  shift
done
[[ $prefix != \~/* ]] || prefix=$HOME/${prefix:2} # no shell expands --prefix=~/x
prefix=$(realpath -ms "$prefix")
folder=${DESTDIR:-}$prefix

need build
configure
stage_product

nearest=$folder
while [[ ! -e $nearest ]]; do nearest=$(dirname "$nearest"); done
copy=("$root/scripts/copy-stage.sh" "$stage" "$folder" "$prefix")
if [[ -w $nearest ]]; then
  "${copy[@]}"
else
  as_root "${copy[@]}" || die "cannot write to $folder. Try --prefix ~/.local, or run as root:
  ${copy[*]@Q}"
fi
say "installed into $folder; try: $prefix/bin/omosctl doctor"
