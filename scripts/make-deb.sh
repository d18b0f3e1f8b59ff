#!/bin/bash
# make-deb.sh STAGE FOLDER: packs a staged product into a .deb in FOLDER, and prints its path.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

umask 022
version=$("$1/bin/omosctl" --version)
version=${version##* }
deb=$(readlink -f "$2")/omos_${version}_amd64.deb
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/debian/omos

"$root/scripts/copy-stage.sh" "$1" "$tree/usr" /usr
cd "$work"
if grep '^MISSING: ' "$tree/usr/share/doc/omos/copyright" >&2; then
  die "the package would lack these licences; see packaging/notices.txt"
fi
gzip -9n "$tree"/usr/share/man/man*/*
mkdir "$tree/DEBIAN"

mapfile -t dynamic < <(find "$tree/usr" -type f \( -perm -u+x -o -name '*.so*' \) \
  -exec sh -c 'readelf -d "$1" 2>/dev/null | grep -q NEEDED' sh {} \; -print)
: >debian/control # dpkg-shlibdeps wants one
depends=$(dpkg-shlibdeps -O --warnings=0 --ignore-missing-info -l"$tree/usr/lib/omos" \
  "${dynamic[@]}" 2>shlibdeps.log) || die "$(<shlibdeps.log)"

control=$(<"$root/packaging/control.in")
control=${control/@VERSION@/$version}
control=${control/@SIZE@/$(du -sk "$tree/usr" | cut -f1)}
printf '%s\n' "${control/@DEPENDS@/${depends#*=}}" >"$tree/DEBIAN/control"
(cd "$tree" && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)
dpkg-deb --root-owner-group -Zgzip --build "$tree" "$deb" >/dev/null
echo "$deb"
