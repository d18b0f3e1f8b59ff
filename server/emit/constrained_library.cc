// "lib-constrained": a module's objects become a shared library of their own. It is named by its
// content, so every client gets the same file, the same address and the same region.
#include <algorithm>

#include "base/digest.h"
#include "server/emit/emitter.h"
#include "server/eval/arguments.h"
#include "server/place/address_space.h"

namespace omos::modules {
namespace {

constexpr std::string_view kind = "lib-constrained";
// Code that is not position-independent holds addresses of 31 bits. These leave room for a program.
constexpr Range default_zone{{0x2000'0000}, {0x7000'0000}};

bool is_lib_constrained(const Node& node) {
  return node.op == Op::specialize && node.text_at(0) == kind;
}

bool only_places(const Node& node) {
  return node.op == Op::blueprint || node.op == Op::constrain || is_lib_constrained(node);
}

// A library under any number of placements, of which the outermost that names an address decides.
struct Placed {
  const Node* body;
  Constraints constraints;
  std::string name;
};

Placed unwrap(const Node& node) {
  if (!only_places(node)) return {&node};
  Placed placed = unwrap(*node.operands.back());
  if (node.op == Op::blueprint) {
    if (placed.name.empty()) placed.name = name_of(node.path);
  } else if (node.op == Op::constrain || node.operands.size() == 3) {
    const Node& spec = *node.operands[node.operands.size() - 2];
    Constraints outer;
    add_constraints(spec, outer);
    if (outer.preferred.text || outer.required.text)
      placed.constraints.preferred.text = placed.constraints.preferred.data = std::nullopt;
    add_constraints(spec, placed.constraints);
  }
  return placed;
}

bool is_program(const Module& module) {
  return module.executable() != nullptr || std::ranges::any_of(module.parts, [](const Part& part) {
           return part.unit->is_object() && part.binding("main").shows("main");
         });
}

Range span_of(const std::string& library) {
  const ElfModule elf(library);
  Range span{{UINT64_MAX}, {}};
  for (const Elf64_Phdr& segment : elf.segments()) {
    if (segment.p_type != PT_LOAD) continue;
    span.start = std::min(span.start, Address{align_down(segment.p_vaddr, page_size)});
    span.end = std::max(span.end, Address{align_up(segment.p_vaddr + segment.p_memsz, page_size)});
  }
  return span;
}

class LibraryLink {
 public:
  LibraryLink(Emitter& emitter, const Placed& placed, LibraryRecords& records)
      : emitter_(emitter), placed_(placed), records_(records) {
    const Constraints& wishes = placed.constraints;
    text_ = wishes.required.text ? wishes.required.text : wishes.preferred.text;
    data_ = wishes.required.data ? wishes.required.data : wishes.preferred.data;
  }

  // The placer can move it, as a whole.
  std::string movable() {
    const bool has_distance = text_ && data_ && *data_ > *text_;
    return link({.data_address = has_distance ? std::optional(*data_ - *text_) : std::nullopt});
  }

  // Yields to the fixed libraries that came earlier in this blueprint.
  std::string fixed() {
    const Address wanted = text_.value_or(default_address());
    const std::string first = link_at(wanted);
    const auto [version, is_new] = records_.versions.try_emplace(first, first);
    if (is_new && !placed_.constraints.required.text) {
      AddressSpace space;
      for (const auto& [path, span] : records_.fixed) space.occupy(span);
      std::vector<Range> avoid = placed_.constraints.required.avoid;
      avoid.insert(avoid.end(), placed_.constraints.preferred.avoid.begin(),
                   placed_.constraints.preferred.avoid.end());
      const Address start =
          space.at_or_above({.size = span_of(first).size()}, wanted, avoid).value_or(wanted);
      if (data_ && !placed_.constraints.required.data) data_ = *data_ + (start - wanted);
      if (start != wanted) version->second = link_at(start);
    }
    records_.fixed[real_path(version->second)] = span_of(version->second);
    return version->second;
  }

 private:
  // Drawn from the name, so that it is the same for every client.
  Address default_address() const {
    const uint64_t number = std::stoull(digest_of(placed_.name).substr(0, 8), nullptr, 16);
    const Address drawn =
        default_zone.start + number % (default_zone.size() / huge_page_size) * huge_page_size;
    return data_ ? std::min(drawn, Address{align_down(data_->value / 2, page_size)}) : drawn;
  }

  std::string link_at(Address start) {
    return link({.is_fixed = true,
                 .base_address = align_down(start.value, page_size),
                 .data_address = data_ ? std::optional(data_->value) : std::nullopt});
  }

  // A "D" that is only preferred yields if the code reaches that far.
  std::string link(LibraryShape shape) {
    shape.name = placed_.name;
    try {
      return emitter_.link_library(shape);
    } catch (const LayoutError&) {
      if (!shape.data_address || placed_.constraints.required.data) throw;
    }
    shape.data_address.reset();
    return emitter_.link_library(shape);
  }

  Emitter& emitter_;
  const Placed& placed_;
  LibraryRecords& records_;
  std::optional<Address> text_;
  std::optional<Address> data_;
};

// The library's file, then what it needs.
Module linked_library(Module module, Placed placed, const Node& node, Evaluator& evaluator) {
  const Part first = *std::ranges::find_if(module.parts, is_own_code);
  if (placed.name.empty())
    placed.name = first.origin->op == Op::file ? name_of(first.unit->path) : "library";
  std::set<size_t> passes = passes_of_link(module, evaluator);
  Module needs = module;
  std::erase_if(needs.parts,
                [](const Part& part) { return part.unit->is_object() || is_own_code(part); });
  renumber_from_one(module);  // or the library's bytes would depend on its client
  evaluator.add_library_runtime(module, node);
  Emitter emitter(std::move(module), node, evaluator);
  LibraryLink link(emitter, placed, evaluator.libraries);
  std::string path;
  try {
    path = link.movable();
  } catch (const LayoutError&) {
    path = link.fixed();
    placed.constraints.required.text = span_of(path).start;
  }
  evaluator.libraries.needs_ld_so = node.where;
  evaluator.libraries.constrained[real_path(path)] = placed.name;
  Module library = evaluator.store().open(path, node);
  library.plugins = needs.plugins;
  library.parts[0].constraints = placed.constraints;
  library.parts[0].specializations = first.specializations;
  library.parts[0].specializations.emplace(kind);
  library.parts[0].plugin_passes = std::move(passes);
  for (Part& part : needs.parts) library.parts.push_back(std::move(part));

  evaluator.store().add_needed(library);
  return library;
}

}  // namespace

bool is_constrained_library(const Node& node) {
  return is_lib_constrained(node) ||
         (only_places(node) && is_constrained_library(*node.operands.back()));
}

Module constrained_library(const Node& node, Evaluator& evaluator) {
  const Placed placed = unwrap(node);
  const size_t earlier_operators = evaluator.private_count();
  Module module = evaluator.evaluate(*placed.body);
  if (!evaluator.surroundings().makes_ordinary_file) {
    if (std::ranges::any_of(module.parts, is_own_code) && !is_program(module)) {
      evaluator.store().add_needed(module);
      try {
        return linked_library(module, placed, node, evaluator);
      } catch (const LayoutErrorAt& error) {
        const Wish& required = placed.constraints.required;
        if (required.text || required.data || !required.avoid.empty()) throw;
        evaluator.warn(node.where,
                       "this library is linked into its client, and is not shared: " + error.cause);
        return module;
      }
    }
    // The stated limit on nesting counts two uses here: one as a library, and one in the client.
    if (evaluator.private_count() > earlier_operators) evaluator.count_repeats(2, node);
  }
  for (Part& part : module.parts) part.specializations.emplace(kind);
  constrained_part(module, node).constraints = placed.constraints;
  return module;
}

}  // namespace omos::modules
