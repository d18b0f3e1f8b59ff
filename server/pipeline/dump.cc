// Writes a build's state as text, and finds what a step changed by comparing with a copy of the
// image.
#include "server/pipeline/dump.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>

#include "server/elf/elf_file.h"
#include "server/image/layout.h"
#include "server/passes/plan.h"
#include "server/pipeline/placement.h"
#include "server/place/window.h"

namespace omos {
namespace {

std::string range_text(Range range) {
  return fmt::format("{:#x}-{:#x}", range.start.value, range.end.value);
}

// Names an address, as in "libc.so.6+0x77984 <puts+0x4>" or "ls+0x24008 <slot of malloc>".
class AddressNames {
 public:
  explicit AddressNames(const Image& image) : image_(image) {
    for (const ImageModule& module : image.modules) {
      for (const DynamicSymbol& symbol : module.elf->definitions())
        add(module.base + symbol.value, symbol.name, symbol.size, symbol.type);
      const SymbolSection all = sections_of(*module.elf).symbols(SHT_SYMTAB);
      for (const Elf64_Sym symbol : all.entries)
        add(module.base + symbol.st_value, all.names.at(symbol.st_name), symbol.st_size,
            ELF64_ST_TYPE(symbol.st_info));
      for (const auto table : {module.elf->relocations(), module.elf->plt_relocations()})
        for (const Elf64_Rela& relocation : table)
          if (const size_t index = ELF64_R_SYM(relocation.r_info); index != 0)
            slots_[module.base + relocation.r_offset] = module.elf->symbol(index).name;
    }
  }

  const ImageModule* module_at(Address address) const {
    for (const ImageModule& module : image_.modules)
      if (module.holds(address)) return &module;
    return nullptr;
  }

  std::string operator()(Address address) const {
    const ImageModule* module = module_at(address);
    if (module == nullptr) return fmt::format("{:#x}", address.value);
    return fmt::format("{}+{:#x}{}", name_of(module->path), address - module->base,
                       symbol_at(address));
  }

 private:
  // Of several names for one address, the first stays: an exported one if there is any.
  void add(Address address, std::string_view name, uint64_t size, int type) {
    if (size != 0 && type != STT_TLS) symbols_.try_emplace(address, name, size);
  }

  std::string symbol_at(Address address) const {
    if (const auto after = symbols_.upper_bound(address); after != symbols_.begin()) {
      const auto& [start, symbol] = *std::prev(after);
      if (address == start) return fmt::format(" <{}>", symbol.first);
      if (address - start < symbol.second)
        return fmt::format(" <{}+{:#x}>", symbol.first, address - start);
    }
    const auto slot = slots_.find(address);
    return slot == slots_.end() ? "" : fmt::format(" <slot of {}>", slot->second);
  }

  const Image& image_;
  std::map<Address, std::pair<std::string, uint64_t>> symbols_;  // name and size
  std::map<Address, std::string> slots_;
};

// For a PlannedModule or an ImageModule.
std::string passes_text(const auto& module) {
  std::string text = "  passes";
  for (const PassRow& row : pass_rows)
    if (!row.switch_name.empty() && module.passes.has(row.id)) text += fmt::format(" {}", row.name);
  text += '\n';
  for (const auto& [name, count] : module.counts) text += fmt::format("  {} {}\n", name, count);
  for (const auto& [pass, reason] : module.left_out)
    text += fmt::format("  left out of {}: {}\n", pass, reason);
  return text;
}

std::string plan_text(const Plan& plan) {
  std::string text;
  for (const PlannedModule& module : plan.modules) {
    text += fmt::format("module {}\n{}", module.file->path, passes_text(module));
    if (module.split_offset)
      text += fmt::format("  split: code at {:#x} in the block, data at {} from there\n",
                          *module.split_offset, range_text(module.file->split_data));
  }
  for (const PlannedBlock& planned : plan.blocks) {
    const Block& block = planned.block;
    text +=
        fmt::format("block {}\n  size {:#x}, padding {:#x} and {:#x}, at {:#x} modulo {:#x}{}\n",
                    block.name, block.size, block.before, block.after, block.phase, block.alignment,
                    planned.wants_huge_pages ? ", on huge pages" : "");
  }
  return text;
}

std::string_view source_name(launch::Source source) {
  using enum launch::Source;
  // clang-format off
  switch (source) {
    case constant:        return "constant";
    case stack:           return "stack";
    case environment:     return "environment";
    case auxiliary:       return "auxiliary-vector";
    case first_argument:  return "argv0";
    case variable:        return "variable";
    case auxiliary_value: return "auxiliary-value";
    case argument_count:  return "argc";
    case thread_id:       return "thread-id";
    case canary:          return "canary";
    case pointer_guard:   return "pointer-guard";
    case random:          return "random";
    case rseq_size:       return "rseq-size";
  }
  // clang-format on
  return "?";
}

std::string image_text(const Image& image, const AddressNames& names) {
  std::string text;
  for (const ImageModule& module : image.modules) {
    text += fmt::format("module {}\n{}  pages {}\n", module.path, passes_text(module),
                        range_text(module.span));
    if (module.split_relro.size() != 0)
      text += fmt::format("  relro {}\n", range_text(module.split_relro));
    if (module.split_data.size() != 0)
      text += fmt::format("  data {}\n", range_text(module.split_data));
    if (module.shares_code) text += "  shares its code\n";
  }
  for (const auto& [address, fixup] : image.fixups)
    text += fmt::format("fixup {} = {}[{}] {:+#x}, {} bytes\n", names(address),
                        source_name(fixup.source), fixup.index, fixup.addend, fixup.size);
  return text;
}

std::string_view backing_name(Backing backing) {
  // clang-format off
  switch (backing) {
    case Backing::huge_code:  return "huge-code";
    case Backing::own_code:   return "own-code";
    case Backing::base:       return "shared-base";
    case Backing::code:       return "code";
    case Backing::data:       return "data";
    case Backing::zeros:      return "zeros";
    case Backing::huge_zeros: return "huge-zeros";
    case Backing::copy:       return "copy";
    case Backing::slid_copy:  return "slid-copy";
    case Backing::file:       return "file";
  }
  // clang-format on
  return "?";
}

std::string layout_text(const Layout& layout) {
  std::string text;
  for (const PlannedMapping& mapping : layout.mappings)
    text += fmt::format("mapping {} {} {}{} {}\n", range_text(mapping.range),
                        mapping.protection_text(), backing_name(mapping.backing),
                        mapping.is_overlay ? " overlay" : "", mapping.module_text());
  return text;
}

// A copy of an image's memory, which follows it from step to step.
class MemoryCopy {
 public:
  explicit MemoryCopy(const Image& image) : image_(image) {
    for (const Range range : image.memory_ranges()) copy_.add_memory(range);
    update([](Address, Bytes, Bytes) {});
  }

  // Calls `report` with the old and new bytes of each page that has changed.
  void update(const std::function<void(Address page, Bytes before, Bytes after)>& report) {
    for (const Range range : image_.memory_ranges()) {
      for (Address page = range.start; page < range.end; page = page + page_size) {
        const std::span<uint8_t> before = copy_.bytes(page, page_size);
        const Bytes after = image_.bytes(page, page_size);
        if (text_of(before) == text_of(after)) continue;
        report(page, before, after);
        std::ranges::copy(after, before.begin());
      }
    }
  }

 private:
  const Image& image_;
  Image copy_;
};

class StepWriter {
 public:
  StepWriter(std::string folder, std::string scratch)
      : folder_(std::move(folder)), scratch_(std::move(scratch)) {}

  void write(std::string_view step, const BuildState& state) {
    if (state.image != nullptr && !names_) {
      names_.emplace(*state.image);
      memory_.emplace(*state.image);
    }
    std::string text = names_ ? image_text(*state.image, *names_) : plan_text(*state.plan);
    if (state.layout != nullptr)
      text += layout_text(*state.layout);
    else if (memory_ && names_)
      memory_->update([&](Address page, Bytes before, Bytes after) {
        text += is_code(*state.image, *names_, page)
                    ? changed_code(*names_, page, before, after)
                    : changed_words(*state.image, *names_, page, before, after);
      });
    // A linked program lies in the scratch folder, whose name is random.
    boost::replace_all(text, scratch_, "$SCRATCH");
    paths.push_back(fmt::format("{}/{:02}-{}.txt", folder_, paths.size(), step));
    replace_file(paths.back(), text, 0644);
  }

  std::vector<std::string> paths;

 private:
  static bool is_code(const Image& image, const AddressNames& names, Address page) {
    for (const ImageModule& module : image.modules)
      if (module.is_interpreter &&
          Range{module.span.start - patch_code_size, module.span.start}.contains(page))
        return true;
    const ImageModule* module = names.module_at(page);
    return module != nullptr &&
           std::ranges::any_of(loaded_segments(*module->elf), [&](const Elf64_Phdr& segment) {
             return (segment.p_flags & PF_X) != 0 &&
                    moved(pages_of(segment), module->base).contains(page);
           });
  }

  // A line for each run of changed bytes. Runs that are close are one, as a patched instruction is.
  static std::string changed_code(const AddressNames& names, Address page, Bytes before,
                                  Bytes after) {
    constexpr size_t longest_line = 16;
    constexpr size_t longest_gap = 3;
    std::string text;
    for (size_t start = 0; start < page_size; ++start) {
      if (before[start] == after[start]) continue;
      size_t last = start;
      for (size_t next = start;
           next < std::min<size_t>({page_size, start + longest_line, last + longest_gap + 2});
           ++next)
        if (before[next] != after[next]) last = next;
      const size_t size = last + 1 - start;
      text += fmt::format("code {}: {:02x} -> {:02x}\n", names(page + start),
                          fmt::join(before.subspan(start, size), " "),
                          fmt::join(after.subspan(start, size), " "));
      start = last;
    }
    return text;
  }

  // The captured value of a word that has a fixup means nothing, and differs from build to build.
  static std::string changed_words(const Image& image, const AddressNames& names, Address page,
                                   Bytes before, Bytes after) {
    const auto value_text = [&](uint64_t value) {
      return image.vdso.contains({value})
                 ? fmt::format("vdso+{:#x}", value - image.vdso.start.value)
                 : names({value});
    };
    std::string text;
    for (size_t offset = 0; offset < page_size; offset += 8) {
      const auto old_value = load<uint64_t>(before, offset);
      const auto new_value = load<uint64_t>(after, offset);
      const Address word = page + offset;
      if (old_value == new_value) continue;
      text += fmt::format("word {}: {} -> {}\n", names(word), value_text(old_value),
                          image.has_fixups({word, word + 8}) ? "a fixup" : value_text(new_value));
    }
    return text;
  }

  std::string folder_;
  std::string scratch_;
  std::optional<AddressNames> names_;
  std::optional<MemoryCopy> memory_;
};

}  // namespace

std::vector<std::string> dump_passes(BuildRequest request, const std::string& folder) {
  const ScratchFolder scratch;
  request.state_folder = scratch.path() + "/state";
  request.output_folder = scratch.path() + "/regions";
  for (const std::string& each : {request.state_folder, request.output_folder, folder})
    make_folders(each);
  // No process will run this image, so its addresses need not be random.
  write_window({.start = window_zone.start, .cursor = window_zone.start},
               placement_file(request.state_folder));

  StepWriter writer(folder, scratch.path());
  request.after_step = [&](std::string_view step, const BuildState& state) {
    writer.write(step, state);
  };
  const BuildResult result = build_image(request);
  if (!result.image) throw Error(result.status, result.message, result.error_number);
  if (writer.paths.empty()) fail("{} is not one program, so no pass runs on it", request.file);
  return writer.paths;
}

}  // namespace omos
