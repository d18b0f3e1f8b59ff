#!/bin/bash
# notices.sh CONDA_PREFIX: writes PREFIX/share/doc/omos/copyright, with the licence of everything in
# notices.txt that is installed. A text that this machine lacks is marked, and make-deb.sh refuses that.
set -euo pipefail
shopt -s nullglob

conda=$1 prefix=$MESON_INSTALL_DESTDIR_PREFIX

# Prints nothing if the text is not installed.
licence_text() {
  local kind name pattern file
  IFS=: read -r kind name pattern <<<"$1"
  case $kind in
    conda) cat /dev/null "$conda/share/licenses/${name%%=*}"=*.txt ;;
    common) [[ ! -f /usr/share/common-licenses/$name ]] || cat "/usr/share/common-licenses/$name" ;;
    header) [[ ! -f $conda/include/$name ]] || sed '/^#/,$d' "$conda/include/$name" ;;
    debian)
      file=$(compgen -G "/usr/share/doc/$name/copyright" | tail -n 1) || return 0
      awk -v RS= -v ORS='\n\n' -v pattern="$pattern" '$0 ~ pattern' "$file"
      ;;
  esac
}

mkdir -p "$prefix/share/doc/omos"
{
  echo "OMOS includes the following work of others. Each heading names the files that hold it."
  while read -r name holders source; do
    [[ -e $prefix/${holders%%,*} ]] || continue # the system's copy is used, so none is bundled
    text=$(licence_text "$source")
    [[ -n $text ]] || echo "warning: the licence of $name is not installed ($source)" >&2
    printf '\n==== %s, in %s ====\n\n%s\n' "$name" "${holders//,/ }" "${text:-MISSING: $source}"
  done < <(grep -v '^#' "$(dirname "$0")/notices.txt")
} >"$prefix/share/doc/omos/copyright"
