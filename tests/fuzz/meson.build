# tests/fuzz/run builds these with libFuzzer. This keeps them compiling, and known to the linter.
static_library('link-fuzzer', 'link_fuzzer.cc', dependencies: server_link)
static_library('script-fuzzer', 'script_fuzzer.cc', dependencies: server_link)
static_library('blueprint-fuzzer', 'blueprint_fuzzer.cc', dependencies: server_blueprint)
