"""Ten of Debian's source packages, and the shell commands that build, install and test them.

The commands run in the unpacked source. They find dpkg-buildflags' variables, CC, CXX, JOBS,
PREFIX, and LINKER_FOLDER, which holds the `ld` to use.
"""

from typing import NamedTuple


class Recipe(NamedTuple):
    system: str
    build: str
    install: str
    test: str
    passed: str  # a pattern for the line that each passing test prints
    prepare: str = ""  # runs once, after unpacking
    uninstalled: tuple[str, ...] = ()  # files of the tree that are checked like installed ones
    lto: bool = False


def autotools(system="autoconf, libtool", options="", source=".", **more):
    return Recipe(
        system,
        prepare=f"cd {source}\nautoreconf --force --install",
        build=f'cd {source}\n./configure --prefix="$PREFIX" {options}\nmake -j$JOBS V=1',
        install=f"make -C {source} install V=1",
        test=f"make -C {source} -j$JOBS check V=1 VERBOSE=1",
        passed=r"^PASS: ",
        **more,
    )


def cmake(options=""):
    """As in debhelper, the build type adds no flags and CPPFLAGS go into the others."""
    return Recipe(
        "CMake",
        build=f"""CFLAGS="$CFLAGS $CPPFLAGS" CXXFLAGS="$CXXFLAGS $CPPFLAGS" \\
              cmake -S . -B out -G Ninja -DCMAKE_BUILD_TYPE=None -DBUILD_SHARED_LIBS=ON \\
              -DCMAKE_INSTALL_PREFIX="$PREFIX" -DCMAKE_INSTALL_RPATH="$PREFIX/lib" \\
              -DCMAKE_INSTALL_LIBDIR=lib {options}
            cmake --build out -j $JOBS --verbose""",
        install="cmake --install out",
        test="ctest --test-dir out -j $JOBS --output-on-failure --no-tests=error",
        passed=r"Test +#\d+: .* Passed ",
    )


def meson(options=""):
    return Recipe(
        "meson",
        build=f"""meson setup out --prefix="$PREFIX" --buildtype=plain --wrap-mode=nodownload {options}
            ninja -C out -j $JOBS -v""",
        install="meson install -C out",
        test="meson test -C out --print-errorlogs",
        passed=r"^ *\d+/\d+ .* OK ",
    )


def cargo():
    """As in dh-cargo, the crates are Debian's and LDFLAGS become link arguments."""
    settings = """export CARGO_HOME="$PWD/cargo-home" CARGO_TARGET_DIR="$PWD/out" RUSTFLAGS=
        for flag in -B"$LINKER_FOLDER" $LDFLAGS; do RUSTFLAGS="$RUSTFLAGS -Clink-arg=$flag"; done
        export RUSTDOCFLAGS="$RUSTFLAGS"
        """
    return Recipe(
        "cargo",
        prepare="""rm -f Cargo.lock
            mkdir cargo-home
            printf '%s\\n' 'source.crates-io.replace-with = "debian"' \\
              'source.debian.directory = "/usr/share/cargo/registry"' >cargo-home/config.toml""",
        build=settings + "cargo build --offline --verbose -j $JOBS",
        install=settings + 'cargo install --offline --debug --path . --root "$PREFIX"',
        test=settings + "cargo test --offline -j $JOBS",
        passed=r"^test .* ok$",
    )


def cgo(import_path, program, tags):
    """As in dh-golang, the build uses GOPATH and the flags become cgo's."""
    settings = f"""export GO111MODULE=off GOPATH="$PWD/out" GOCACHE="$PWD/go-cache"
        export GOFLAGS="-tags={tags} -ldflags=-linkmode=external" CGO_ENABLED=1
        export CGO_CFLAGS="$CFLAGS" CGO_CPPFLAGS="$CPPFLAGS" CGO_LDFLAGS="$LDFLAGS"
        """
    return Recipe(
        "cgo",
        prepare=f"""files=$(ls)
            mkdir -p out/src/{import_path}
            mv $files out/src/{import_path}""",
        build=settings + f"go build -x {import_path}",
        install=settings + f'GOBIN="$PREFIX/bin" go install -x {import_path}/{program}',
        test=settings
        + f"""go test -x -c -o tests {import_path}
            cd out/src/{import_path}
            "$OLDPWD/tests" -test.v""",
        passed=r"^--- PASS: ",
        uninstalled=("tests",),
    )


RECIPES = {
    "libmd": autotools(),  # a version script
    "jansson": autotools(),  # --default-symver
    "expat": autotools(options="--without-docbook", source="expat", lto=True),
    # C++. Its tests link these two by scripts with PHDRS and SECTIONS, and then patch them.
    "patchelf": autotools(
        "autoconf, SECTIONS",
        uninstalled=("tests/contiguous-note-sections", "tests/phdr-corruption.so"),
    ),
    "json-c": cmake("-DBUILD_STATIC_LIBS=OFF"),  # a version script and -Bsymbolic-functions
    "tinyxml2": cmake(),  # C++
    "cjson": cmake("-DENABLE_CJSON_UTILS=ON"),  # one library on top of another
    "fribidi": meson("-Ddocs=false"),
    "rust-xml-rs": cargo(),
    "golang-github-mattn-go-sqlite3": cgo(
        "github.com/mattn/go-sqlite3", "_example/simple", tags="libsqlite3"
    ),
}
