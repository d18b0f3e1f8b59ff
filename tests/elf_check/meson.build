# The programs of tests/e2e/test_written_elf.py. The checker shares no code with OMOS.
executable('elf-check', 'check.cc', dependencies: [fmt, jsoncpp, lief], override_options: ['optimization=0'])
executable('elf-write', 'write.cc', dependencies: [server_link, server_passes], override_options: ['optimization=0'])
