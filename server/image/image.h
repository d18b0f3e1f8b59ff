// A program's relocated memory before its first constructor runs: what the passes transform.
#pragma once

#include <bitset>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/address.h"
#include "base/bytes.h"
#include "proto/manifest.h"
#include "proto/passes.h"
#include "server/elf/elf_module.h"
#include "server/image/pointers.h"

namespace omos {

// The passes that are on for one module: at first, those that are on by default.
class PassSet {
 public:
  bool has(Pass pass) const { return row_of(pass).is_on_by_default != inverted_[index(pass)]; }
  void set(Pass pass, bool is_on) {
    inverted_[index(pass)] = is_on != row_of(pass).is_on_by_default;
  }

 private:
  static size_t index(Pass pass) { return static_cast<size_t>(pass); }
  std::bitset<pass_rows.size()> inverted_;
};

struct ImageModule {
  std::string path;                      // as ld.so opened it
  std::string real_path;                 // of the original file
  std::shared_ptr<const ElfModule> elf;  // the file whose bytes were mapped: the view, if any
  Address base;                          // added to the file's virtual addresses
  Range span;                            // its pages, but for the next two
  Range split_data;                      // of a split library: what remains writable, to the byte
  Range split_relro;                     // likewise; empty if its RELRO has stayed with its code
  Range huge_code;  // the huge pages that its code lies on, with padding; not for a split library
  bool is_interpreter = false;
  Address entry_pointers;  // see routines.h; zero if they were not found
  // Its code is a region that other images share if their passes write the same bytes.
  bool shares_code = false;
  PassSet passes;
  std::vector<Range> direct_calls;              // the instructions that were rewritten, by address
  std::map<std::string, uint64_t> counts;       // what the passes did, for omosctl show
  std::map<std::string, std::string> left_out;  // pass -> why it left this module alone
  std::string why_mapped_from_file;             // empty if its pages come from regions
  bool has_header_from_file = false;            // only its first page is mapped from its own file

  void leave_out(Pass pass, std::string reason) {
    left_out[std::string(row_of(pass).name)] = std::move(reason);
  }
  bool is_left_out(Pass pass) const { return left_out.contains(std::string(row_of(pass).name)); }
  bool holds(Address address) const {
    return span.contains(address) || split_relro.contains(address) || split_data.contains(address);
  }
  // Of a symbol that `elf` defines; zero if there is none.
  Address address_of(std::string_view name) const;
  // An operator's view may have renamed or hidden symbols.
  std::shared_ptr<const ElfModule> original_elf() const;
};

class Image {
 public:
  // The executable, then the libraries in ld.so's global search order.
  std::vector<ImageModule> modules;
  // Words that the loader writes in each process. Their captured values mean nothing.
  std::map<Address, launch::Fixup> fixups;
  // The addresses that move in each launch, by a multiple of the step; empty if none does.
  Range slid;
  uint64_t slide_step = 0;
  PointerSet pointers;              // the words that move with them
  std::string identity;             // what the program must see as /proc/self/exe
  std::string why_kernel_executes;  // empty unless launch::needs_kernel_exec
  Address page_of_executable;       // maps its file, so that the kernel tells its name; or zero
  Address runtime_state;            // for Manifest::runtime_state
  Range dlopen_hooks;               // their pages, if the patch area had no room for them
  bool opens_plugins = false;       // as launch::opens_plugins
  std::string plugin_key;      // names its records::PluginHost; empty if no plugin is prelinked
  Range vdso;                  // where it was during capture; elsewhere in each process
  std::string derived_folder;  // for analyses that are cached by content
  // Calls an IFUNC resolver in the captured process. The result may lie in `vdso`.
  std::function<Address(Address resolver)> resolve_ifunc;

  const ImageModule& executable() const { return modules.front(); }
  const ImageModule& interpreter() const;  // of a dynamically linked program
  const ImageModule* libc() const;         // null if there is none
  bool has_fixups(Range range) const;

  // Writable, zeroed memory for `range`, which overlaps no other.
  std::span<uint8_t> add_memory(Range range);
  // Throws unless all of it lies in one range that was added.
  std::span<uint8_t> bytes(Address address, uint64_t size) const;
  uint64_t word(Address address) const { return load<uint64_t>(bytes(address, 8)); }
  void write(Address address, std::string_view data);
  void set_word(Address address, uint64_t value);  // a value in `slid` makes it a pointer
  std::vector<Range> memory_ranges() const;        // those that were added, by address
  // The end of the last of these pages that holds anything but zeros; their start if none does.
  Address end_of_content(Range pages) const;

  // The patch area holds the code and data that passes add. It lies on both sides of ld.so, so it
  // costs no mapping of its own and has the same address in most images: 64 KiB of code below, and
  // 4 KiB of data above.
  void set_patch_area(Range code, Range data);
  Address allocate_code(uint64_t size);
  Address allocate_data(uint64_t size);
  uint64_t code_room() const { return free_code_.size(); }
  Address lowest_code() const { return free_code_.end; }

 private:
  struct Memory {
    uint64_t size;
    std::shared_ptr<uint8_t> bytes;
  };
  std::map<Address, Memory> memory_;
  Range free_code_;
  Range free_data_;
};

}  // namespace omos
