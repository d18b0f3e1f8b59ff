# shellcheck shell=bash disable=SC2154  # common.sh sets root and deps
# Installs missing Debian packages into the system, and missing conda-forge packages into .deps.

# Debian's LIEF and capstone are too old, and newer builds of Catch2 need a newer libstdc++.
conda_libraries=(liblief=0.17.6 mbedtls=3.6.3.1 libcapstone=5.0.9 catch2=3.8.0)

# need KIND...: everything that scripts/packages/KIND.*.txt lists, and KIND's conda packages.
need() {
  local kind lists=()
  for kind; do
    mapfile -t -O "${#lists[@]}" lists < <(compgen -G "$root/scripts/packages/$kind.*.txt")
  done
  local packages
  mapfile -t packages < <(sed -e 's/#.*//' -e 's/[[:space:]]//g' -e '/^$/d' "${lists[@]}" | sort -u)
  need_debian "${packages[@]}"
  for kind; do
    case $kind in
      build) need_conda "${conda_libraries[@]}" ;;
      lint) need_conda ruff=0.16.9 ;;
    esac
  done
}

# need_program NAME: installs a missing program if the start-up suite has a package of that name.
need_program() {
  command -v -- "$1" >/dev/null && return
  grep -qxF -- "$1" "$root/scripts/packages/test.startup-suite.txt" || return 0
  need_debian "$1"
}

need_debian() {
  if ! command -v dpkg-query >/dev/null; then
    say "this is not a Debian system; going on as if it had the equivalents of: $*"
    return
  fi
  local package installed missing=()
  installed=$'\n'$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' "$@" 2>/dev/null || true)$'\n'
  for package; do
    [[ $installed == *$'\n'"installed $package"$'\n'* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  say "installing ${missing[*]}"
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600
    -o Acquire::Retries=3)
  local install=("${apt[@]}" install -y --no-install-recommends "${missing[@]}")
  # The first attempt fails where the package lists are absent or out of date.
  as_root "${install[@]}" </dev/null &>/dev/null && return
  as_root "${apt[@]}" update >&2 || true
  as_root "${install[@]}" </dev/null >&2 && return
  die "cannot install Debian packages. As root, run:
  apt-get update && apt-get install --no-install-recommends ${missing[*]}"
}

# need_conda NAME=VERSION...
need_conda() {
  local spec missing=()
  for spec; do
    compgen -G "$deps/conda-meta/${spec/=/-}-*.json" >/dev/null || missing+=("$spec")
  done
  ((${#missing[@]})) || return 0

  local client verb=create
  [[ ! -d $deps/conda-meta ]] || verb=install
  # --no-deps keeps conda's libstdc++ out, which would be loaded in place of the system's.
  local arguments=("$verb" -y -q -p "$deps" --override-channels -c conda-forge --no-deps
    "${missing[@]}")
  for client in micromamba mamba conda; do
    command -v "$client" >/dev/null || continue
    say "installing ${missing[*]} into $deps"
    "$client" "${arguments[@]}" </dev/null >&2 && return
  done
  die "cannot install from conda-forge. Put micromamba, mamba or conda on PATH, or run:
  micromamba ${arguments[*]@Q}"
}
