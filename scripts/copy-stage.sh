#!/bin/bash
# copy-stage.sh STAGE FOLDER PREFIX: fills FOLDER with a staged product that is to live at PREFIX.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

from=$(readlink -f "$1") to=$2 prefix=${3%/}
umask 022

# By rename, so that a running daemon keeps its file and no launch sees half of one.
place() {
  local source=$1 target=$to/$2 mode=644
  [[ ! -x $source ]] || mode=755
  mkdir -p "$(dirname "$target")"
  if [[ -L $source ]]; then
    cp -P --remove-destination "$source" "$target.new"
  else
    install -m "$mode" "$source" "$target.new"
  fi
  mv -fT "$target.new" "$target"
}

# The programs go last: by then what they need is there.
while IFS= read -r -d '' file; do
  place "$from/$file" "$file"
done < <(find "$from" ! -type d -printf '%P\0' | sort -rz)

while IFS= read -r -d '' page; do
  place "$root/$page" "share/doc/omos/$page"
done < <(cd "$root" && find README.md CHANGELOG.md docs \( -name '*.md' -o -name '*.svg' \) -print0)

# systemd wants absolute paths. It looks in share/, not lib/, under a prefix such as ~/.local.
for unit in "$from"/lib/systemd/user/*; do
  name=$(basename "$unit")
  text=$(<"$unit")
  printf '%s\n' "${text//\"\/usr\/bin\//\""${prefix//%/%%}"/bin/}" >"$to/lib/systemd/user/$name"
  [[ $prefix == /usr || $prefix == /usr/local ]] ||
    place "$to/lib/systemd/user/$name" "share/systemd/user/$name"
done
