// The signs of a library that may patch GOT slots.
#include "proto/slot_patchers.h"

#include <catch2/catch_test_macros.hpp>
#include <string>

using namespace omos::launch;

TEST_CASE("the path of the maps is found at every alignment, and at both ends") {
  for (size_t before = 0; before < 24; ++before) {
    for (size_t after = 0; after < 24; ++after) {
      INFO(before << " bytes before, " << after << " after");
      const auto padded = [&](const std::string& text) {
        return std::string(before, '/') + text + std::string(after, '\0');
      };
      CHECK(names_own_maps(padded("/proc/self/maps")));
      CHECK_FALSE(names_own_maps(padded("/proc/self/mapx")));
      CHECK_FALSE(names_own_maps(padded("/proc/self/map")));
    }
  }
}

TEST_CASE("only whole names of imports list modules") {
  for (const char* name : {"_r_debug", "dl_iterate_phdr", "dlinfo", "dladdr1"})
    CHECK(lists_modules(name));
  for (const char* name : {"", "_", "dladdr", "dlopen", "_r_debug_extended"})
    CHECK_FALSE(lists_modules(name));
}

TEST_CASE("the usual ways to read a file are known by their names") {
  for (const char* name : {"open64", "fopen", "syscall", "g_file_get_contents", "ReadFileToString",
                           "_ZNSt14basic_ifstreamIcSt11char_traitsIcEEC1EPKcSt13_Ios_Openmode"})
    CHECK(may_read_files(name));
  for (const char* name : {"", "malloc", "ope"}) CHECK_FALSE(may_read_files(name));
}
