// The parser of unwind tables, on what GCC writes and on bytes spelled out here.
#include <algorithm>
#include <map>

#include "server/elf/eh_frame.h"
#include "server/elf/functions.h"
#include "tests/unit/bind/fixtures.h"

namespace omos {
namespace {

using namespace std::string_view_literals;

int64_t decoded(std::string_view bytes, uint8_t encoding) {
  UnwindReader reader(bytes_of(bytes), 100);
  const int64_t value = reader.number(encoding);
  CHECK(reader.address() == 100 + bytes.size());
  return value;
}

TEST_CASE("numbers are decoded in each format") {
  CHECK(decoded("\x81\x01", unwind_encoding::uleb128) == 129);
  CHECK(decoded("\x7f", unwind_encoding::uleb128) == 127);
  CHECK(decoded("\x7f", unwind_encoding::sleb128) == -1);
  CHECK(decoded("\x80\x7f", unwind_encoding::sleb128) == -128);
  CHECK(decoded("\xfe\xff", 0x02) == 0xfffe);
  CHECK(decoded("\xfe\xff", 0x0a) == -2);
  CHECK(decoded("\xfe\xff\xff\xff", 0x03) == 0xfffffffe);
  CHECK(decoded("\xfe\xff\xff\xff", 0x1b) == -2);
  CHECK(decoded("\0\0\0\0\1\0\0\0"sv, 0x00) == 1LL << 32);
  CHECK_THROWS_AS(decoded("\x80", unwind_encoding::uleb128), Error);
  CHECK_THROWS_AS(decoded(std::string(20, '\x80'), unwind_encoding::uleb128), Error);
  CHECK_THROWS_AS(decoded("12345678", 0x05), Error);
}

TEST_CASE("the records of a library lead to its functions and exception tables") {
  const Workshop shop;
  const ElfModule elf(
      shop.compile("lib.so",
                   "void work(), tidy(int*); int plain(int x) { return x + 1; }\n"
                   "void guarded() { __attribute__((cleanup(tidy))) int x; work(); }",
                   {"-fexceptions"}));
  const uint64_t index_address = elf.segment(PT_GNU_EH_FRAME)->p_vaddr;
  std::map<uint64_t, uint64_t> code_of_fde;
  for (const FrameIndexRow& row : read_frame_index(elf.bytes_from(index_address), index_address))
    code_of_fde[row.fde] = row.code;

  const Elf64_Shdr frames = elf.section(".eh_frame")->header;
  std::map<uint64_t, Cie> cies;
  std::map<uint64_t, uint64_t> sizes;             // by the code's address
  std::map<uint64_t, uint64_t> exception_tables;  // likewise
  for_each_frame_record(
      elf.bytes_at(frames.sh_addr, frames.sh_size), frames.sh_addr, [&](const FrameRecord& record) {
        if (!record.cie_address()) {
          CHECK(cies.emplace(record.address(), record).first->second.is_understood);
          return;
        }
        const Cie& cie = cies.at(*record.cie_address());
        const uint64_t code = code_of_fde.at(record.address());
        sizes[code] = code_size_of(record, cie);
        const auto table = exception_table_of(record, cie);
        CHECK(table.has_value() == cie.personality.has_value());
        if (table) exception_tables[code] = table->field + table->value;
      });

  CHECK(sizes.size() == code_of_fde.size());
  const std::vector<FunctionRange> ranges = function_ranges(elf);
  for (const char* name : {"plain", "guarded"}) {
    const DynamicSymbol function = elf.find_definition(name).value();
    CHECK(sizes.at(function.value) == function.size);
    const auto range = std::ranges::find(ranges, function.value, &FunctionRange::start);
    REQUIRE(range != ranges.end());
    CHECK(range->end == function.value + function.size);
  }
  CHECK(exception_tables ==
        std::map<uint64_t, uint64_t>{{elf.find_definition("guarded")->value,
                                      elf.section(".gcc_except_table")->header.sh_addr}});
}

TEST_CASE("a terminator is passed over, and a record that overruns the table is refused") {
  const auto frames =
      "\0\0\0\0\x08\0\0\0\0\0\0\0\1"
      "eh\0\0\0\0\0"sv;
  std::vector<uint64_t> addresses;
  const auto visit = [&](const FrameRecord& record) {
    CHECK_FALSE(Cie(record).is_understood);
    addresses.push_back(record.address());
  };
  for_each_frame_record(bytes_of("\0\0\0\0"sv), 0, visit);
  for_each_frame_record(bytes_of(frames), 0x100, visit);
  CHECK(addresses == std::vector<uint64_t>{0x104});
  CHECK_THROWS_AS(for_each_frame_record(bytes_of(frames).first(15), 0,
                                        [](const FrameRecord& record) { record.bytes(); }),
                  Error);
}

TEST_CASE("an index is read back sorted, with code on both sides of it") {
  std::vector<uint8_t> index(frame_index_size(3));
  write_frame_index(index.data(), 0x2000, 0x2100,
                    {{0x3000, 0x2110}, {0x1000, 0x2120}, {0x2800, 0x2130}});
  std::string rows;
  for (const FrameIndexRow& row : read_frame_index(index, 0x2000))
    rows += fmt::format("{:x} {:x};", row.code, row.fde);
  CHECK(rows == "1000 2120;2800 2130;3000 2110;");
  index.pop_back();
  CHECK_THROWS_AS(read_frame_index(index, 0x2000), Error);
}

}  // namespace
}  // namespace omos
