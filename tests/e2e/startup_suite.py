"""The start-up suite: fourteen short commands, from the smallest program to the largest."""

COMMANDS = [
    ("true",),
    ("ls", "/"),
    ("git", "--version"),
    ("sqlite3", ":memory:", "select(1)"),
    ("curl", "--version"),
    ("convert", "-version"),
    ("pdftotext", "-v"),
    ("cmake", "-E", "true"),
    ("clang-14", "--version"),
    ("llvm-nm-14", "--version"),
    ("gdb", "--version"),
    ("ffmpeg", "-version"),
    ("php", "-n", "-r", "1;"),
    ("python3", "-S", "-c", "pass"),
]
