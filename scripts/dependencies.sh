# shellcheck shell=bash disable=SC2154  # common.sh sets root and deps
# Installs what is missing: Debian's packages into the system, conda-forge's into .deps, and
# Python's into build/venv.

# Debian's LIEF and capstone are too old, and newer builds of Catch2 need a newer libstdc++.
# Debian's JsonCpp cannot be linked statically.
conda_libraries=(liblief=0.17.6=hecca717_0 mbedtls=3.6.3.1=h5888daf_0 libcapstone=5.0.9=hb03c661_0
  catch2=3.8.0=h84d6215_0 jsoncpp=1.9.5=h4bd325d_1)
rattler=py_rattler==0.30.0 # a conda client that pip can install
venv=$root/build/venv

# need KIND...: everything that scripts/packages/KIND.*.txt lists, and KIND's other packages.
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
      build)
        need_conda "${conda_libraries[@]}"
        need_licences
        ;;
      lint) need_python ruff==0.16.9 "$rattler" ;; # mypy reads rattler's types
    esac
  done
}

# need_program NAME: installs a missing program if the start-up suite has a package of that name.
need_program() {
  command -v -- "$1" >/dev/null && return
  grep -qxF -- "$1" "$root/scripts/packages/test.startup-suite.txt" || return 0
  need_debian "$1"
}

# need_debian PACKAGE...: for A|B, either one will do, and A is installed if neither is.
need_debian() {
  if ! command -v dpkg-query >/dev/null; then
    say "this is not a Debian system; going on as if it had the equivalents of: $*"
    return
  fi
  local choice package installed missing=()
  installed=$'\n'$(dpkg-query -W -f '${db:Status-Status} ${Package}\n')$'\n'
  for choice; do
    for package in ${choice//|/ }; do
      [[ $installed != *$'\n'"installed $package"$'\n'* ]] || continue 2
    done
    missing+=("${choice%%|*}")
  done
  ((${#missing[@]})) || return 0

  say "installing ${missing[*]}"
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600
    -o Acquire::Retries=3)
  # With --no-remove, a conflict with one of the user's packages stops apt-get.
  local request=(install --no-remove --no-install-recommends "${missing[@]}")
  local install=("${apt[@]}" -y "${request[@]}")
  # The first attempt fails where the package lists are absent or out of date.
  as_root "${install[@]}" </dev/null &>/dev/null && return
  as_root "${apt[@]}" update >&2 || true
  as_root "${install[@]}" </dev/null >&2 && return
  die "cannot install Debian packages without root, a mirror, or the removal of another package.
To see which, or to install them, run as root:
  apt-get update && apt-get ${request[*]}"
}

# need_python NAME==VERSION..., with each NAME as its .dist-info folder spells it.
need_python() {
  local spec missing=()
  for spec; do
    compgen -G "$venv/lib/*/site-packages/${spec/==/-}.dist-info" >/dev/null || missing+=("$spec")
  done
  ((${#missing[@]})) || return 0

  need_debian python3-venv
  say "installing ${missing[*]} into $venv"
  /usr/bin/python3 -m venv "$venv" >&2 || die "cannot make a virtual environment in $venv"
  "$venv/bin/python" -I -m pip install --quiet --only-binary :all: "${missing[@]}" </dev/null >&2 ||
    die "pip cannot install ${missing[*]}; check the network and pip's configuration"
}

# need_conda NAME=VERSION=BUILD...
need_conda() {
  local spec missing=()
  for spec; do
    [[ -f $deps/conda-meta/${spec//=/-}.json ]] || missing+=("$spec")
  done
  ((${#missing[@]})) || return 0
  say "installing ${missing[*]} into $deps"
  install_conda "$deps" "${missing[@]}"
}

# The licences that packaging/notices.txt takes from conda-forge, each as share/licenses/SPEC.txt.
need_licences() {
  local spec missing=()
  while read -r spec; do
    [[ $spec == *=* ]] || spec=$(printf '%s\n' "${conda_libraries[@]}" | grep "^$spec=")
    [[ -f $deps/share/licenses/$spec.txt ]] || missing+=("$spec")
  done < <(sed -n 's/^[^#].* conda://p' "$root/packaging/notices.txt")
  ((${#missing[@]})) || return 0
  say "fetching the licences of ${missing[*]}"
  install_conda --licences "$deps/share/licenses" "${missing[@]}"
}

install_conda() {
  need_python "$rattler"
  "$venv/bin/python" -I "$root/scripts/install_conda.py" "$@" </dev/null >&2 ||
    die "cannot install from conda-forge; the error is above"
}
