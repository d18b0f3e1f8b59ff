"""Prints a file's bytes as the C array NAME, with NAME_size: embed.py NAME FILE"""

import sys
from pathlib import Path

name, data = sys.argv[1], Path(sys.argv[2]).read_bytes()
print(f"const unsigned char {name}[] = {{{','.join(map(str, data))}}};")
print(f"const unsigned long {name}_size = {len(data)};")
