# shellcheck shell=bash disable=SC2154  # common.sh sets root and deps
# Configures the build folder, builds targets in it, and stages the product.

build=$root/build/dev
setup_options=()
if [[ ${DEV_SANITIZE:-} == 1 ]]; then
  build=$root/build/sanitize
  setup_options=("-Db_sanitize=address,undefined" -Db_lundef=false -Doptimization=1 -Dwerror=false)
elif [[ ${DEV_SELF_LINK:-} == 1 ]]; then
  build=$root/build/self-link
  setup_options=("-Dlinker_folder=$root/build/dev/stage/libexec/omos")
fi
stage=$build/stage
jobs=${DEV_JOBS:-$(nproc)}

# Meson uses ccache where it finds it. These let checkouts in different places share its hits.
export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1

configure() {
  if [[ ${DEV_SELF_LINK:-} == 1 ]]; then
    DEV_SELF_LINK='' "$root/scripts/stage.sh" >/dev/null # the linker that this variant uses
  fi
  mkdir -p "$build"
  local command=(ninja -C "$build" build.ninja)
  if [[ ! -f $build/build.ninja ]]; then
    command=(meson setup "$build" "$root" "${setup_options[@]}"
      --pkg-config-path "$deps/lib/pkgconfig,$deps/share/pkgconfig")
  fi
  PATH=/usr/bin:$PATH "${command[@]}" &>"$build/configure.log" && return
  cat "$build/configure.log" >&2
  die "meson could not configure $build"
}

# The files, relative to the build folder, of the targets that match a jq condition.
targets_where() {
  jq -r --arg build "$build/" ".[] | select($1) | .filename[] | ltrimstr(\$build)" \
    "$build/meson-info/intro-targets.json"
}

build_targets() {
  (($#)) || return 0
  ninja -C "$build" -j "$jobs" "$@" >&2 || die "the build failed"
}

# Builds what is installed, and no test, and lays it out under $stage as it is under a prefix.
stage_product() {
  local targets prefix
  mapfile -t targets < <(targets_where .installed)
  if ! ninja -C "$build" -n "${targets[@]}" | grep -q 'no work to do'; then
    build_targets "${targets[@]}"
  fi
  prefix=$(jq -r '.[] | select(.name == "prefix").value' "$build/meson-info/intro-buildoptions.json")
  # A file that is no longer installed must not linger.
  if ! cmp -s "$build/meson-info/intro-installed.json" "$build/staged.json"; then
    rm -rf "$build/root"
    cp "$build/meson-info/intro-installed.json" "$build/staged.json"
  fi
  mkdir -p "$build/root$prefix"
  meson install -C "$build" --no-rebuild --only-changed --quiet --destdir "$build/root" >&2
  ln -sfn "root$prefix" "$stage"
}
