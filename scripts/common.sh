# shellcheck shell=bash
# Paths and messages shared by the commands of ./dev.
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
deps=$(readlink -m "$root/.deps")

say() { printf 'dev: %s\n' "$*" >&2; }

die() {
  say "$*"
  exit 1
}

# Runs a command as root. Fails without running it where there is no way to become root.
as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo >/dev/null && { sudo -n true 2>/dev/null || [[ -t 2 ]]; }; then
    sudo "$@"
  else
    return 1
  fi
}

# shellcheck source=scripts/dependencies.sh
source "$root/scripts/dependencies.sh"
# shellcheck source=scripts/build.sh
source "$root/scripts/build.sh"
