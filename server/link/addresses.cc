// Gives the sections their addresses, by walking a location counter over them.
#include <algorithm>
#include <bit>

#include "server/link/layout.h"
#include "server/link/passes.h"
#include "server/link/script/body.h"
#include "server/link/script/regions.h"
#include "server/link/section_names.h"
#include "server/link/target.h"

namespace omos::linker {
namespace {

using Stage = ScriptEvaluator::Stage;

class AddressWalk {
 public:
  AddressWalk(Linker& linker, ScriptEvaluator& evaluator, Stage stage)
      : linker_(linker),
        request_(linker.request),
        evaluator_(evaluator),
        dot_(evaluator.dot),
        settled_(stage == Stage::settled),
        regions_(linker, evaluator),
        data_address_(request_.data_address.value_or(0)) {
    evaluator.begin_pass(stage);
    if (!linker.script.replaces_default() && !linker.relocatable())
      free_ = dot_ = linker.base_address + evaluator.headers_size;
  }

  void take(const Assignment* assignment) {
    if (assignment->symbol != ".") return evaluator_.assign(*assignment);
    free_ = dot_ = evaluator_.number(assignment->value);
    if (std::exchange(evaluator_.ends_relro, false))
      for (OutputSection* section : maybe_relro_) section->relro = true;
  }

  void take(OutputSection* section) {
    const uint64_t before = dot_;
    OutputSection* previous = evaluator_.section;
    const OutputRule* rule = section->rule;
    const bool counts = takes_addresses(*section);
    if (rule != nullptr) align_as_described(evaluator_, *section);
    section->address = section->load_address = 0;
    if (counts) {
      place(*section);
    } else if (rule != nullptr && rule->address) {
      section->address = evaluator_.number(*rule->address);
      if (linker_.relocatable() && section->address != 0)
        evaluator_.complain(rule->place, "under -r, a section's address must be 0");
    }
    if (rule != nullptr) lay_out_body(linker_, evaluator_, *section, settled_);
    // What a script left empty is not in the output, so its symbols belong to a neighbour.
    if (section->discarded)
      section->host = previous != nullptr ? previous : linker_.outputs.front();
    evaluator_.section = counts && section->allocated() && !section->discarded ? section : previous;
    dot_ = before;
    if (!counts || (section->discarded && !moves_though_empty(*rule))) return;
    dot_ = is_tls_zeros(*section) && !follows_addresses(linker_) ? std::max(before, start_)
                                                                 : section->address;
    if (!is_tls_zeros(*section)) dot_ += section->size;
    if (!section->allocated()) return;
    free_ = dot_;
    regions_.advance(*section, dot_);
    if (evaluator_.in_relro) maybe_relro_.push_back(section);
    if (dot_ < section->address && !is_tls_zeros(*section))
      complain(fmt::format("section {} ends beyond the address space", section->name));
  }

  void finish() { regions_.finish(settled_); }

 private:
  void complain(std::string message) {
    if (settled_) linker_.report(std::move(message));
  }

  // A section that is not loaded still has its place if a script describes it, as for a stack. The
  // addresses in debug information are offsets, so its sections lie at zero.
  bool takes_addresses(const OutputSection& section) const {
    if (linker_.relocatable()) return false;
    if (section.allocated()) return true;
    return section.rule != nullptr && !is_debug_name(section.name) && section.name != ".comment" &&
           (!section.rule->address || section.rule->address->text != "0") &&
           follows_addresses(linker_);
  }

  static bool moves_though_empty(const OutputRule& rule) {
    return std::ranges::any_of(
        rule.body, [](const auto& item) { return std::holds_alternative<Assignment>(item); });
  }

  std::optional<uint64_t> given_address(const OutputSection& section) {
    if (const auto found = request_.section_addresses.find(section.name);
        found != request_.section_addresses.end()) {
      if (found->second % section.alignment != 0 || (in_relro_ && section.relro))
        complain(
            fmt::format("section {} cannot start at {:#x}\n  it must be aligned to {}, and RELRO "
                        "must stay whole",
                        section.name, found->second, section.alignment));
      return found->second;
    }
    if (section.rule == nullptr || !section.rule->address) return std::nullopt;
    return evaluator_.number(*section.rule->address);
  }

  // Memory is protected by pages, so in the default layout a segment starts on a new one.
  uint64_t next_default_address(const OutputSection& section) {
    uint64_t address = in_relro_ && !section.relro ? align_up(free_, page_size) : free_;
    if (!section.opens_segment) return address;
    address = align_up(address, request_.max_page_size);
    if (data_address_ == 0 || (load_permissions(linker_, section.flags) & PF_W) == 0)
      return address;
    if (data_address_ < address)
      complain(fmt::format(
          "the data address {:#x} lies below the end of the code, {:#x}\n  choose a higher one",
          data_address_, address));
    return std::exchange(data_address_, 0);
  }

  void place(OutputSection& section) {
    const std::optional<uint64_t> given = given_address(section);
    std::optional<uint64_t> in_region = regions_.enter(section, given.has_value());
    start_ =
        follows_addresses(linker_) || section.discarded ? free_ : next_default_address(section);
    if (!section.discarded) in_relro_ = section.relro;
    // A given address is kept as it is, unless the script also aligns the section.
    const bool is_exact = given && (section.rule == nullptr || !section.rule->alignment);
    const uint64_t unaligned = given.value_or(in_region.value_or(start_));
    section.address = is_exact ? unaligned : align_up(unaligned, section.alignment);
    section.load_address =
        regions_.load_address(section, given.has_value(), section.address - unaligned);
  }

  Linker& linker_;
  const LinkRequest& request_;
  ScriptEvaluator& evaluator_;
  uint64_t& dot_;
  bool settled_;
  RegionCursors regions_;
  uint64_t data_address_;
  uint64_t free_ = 0;   // like the counter, but sections that are not loaded do not move it
  uint64_t start_ = 0;  // where the current section would start, unaligned
  bool in_relro_ = false;
  std::vector<OutputSection*> maybe_relro_;
};

std::vector<uint64_t> snapshot(const Linker& linker) {
  std::vector<uint64_t> numbers;
  for (const OutputSection* section : linker.outputs)
    numbers.insert(numbers.end(), {section->address, section->load_address, section->size});
  return numbers;
}

void refuse_overlaps(Linker& linker, uint64_t OutputSection::* address, const char* what) {
  std::vector<const OutputSection*> sections;
  for (const OutputSection* section : linker.outputs)
    if (section->allocated() && section->size != 0 && !is_tls_zeros(*section) &&
        (address == &OutputSection::address || section->type != SHT_NOBITS))
      sections.push_back(section);
  std::ranges::stable_sort(sections, {}, address);
  for (size_t at = 1; at < sections.size(); ++at) {
    const OutputSection& low = *sections[at - 1];
    const OutputSection& high = *sections[at];
    // Overlays share their address, and differ in where they are loaded.
    const bool overlay = low.address == high.address && low.load_address != high.load_address;
    if (high.*address - low.*address < low.size && !overlay)
      linker.report(
          fmt::format("the {} of sections {} and {} overlap, at {:#x}\n  move them further apart",
                      what, low.name, high.name, high.*address));
  }
}

}  // namespace

// This orders the sections, gives them their addresses and file offsets, and describes the
// segments. The size of the headers depends on the segments, and a script's expressions on whatever
// comes later, so the walk is repeated until nothing changes.
void assign_addresses(Linker& linker) {
  const LinkRequest& request = linker.request;
  linker.base_address = request.base_address.value_or(
      linker.position_independent() || linker.relocatable() ? 0 : target::executable_base);
  if (linker.base_address % page_size != 0)
    fail("the base address {:#x} is not a multiple of {}", linker.base_address, page_size);
  const std::vector<LayoutStep> steps = order_sections(linker);
  ScriptEvaluator evaluator(linker);
  std::vector<SegmentPlan> plans;
  // Returns what changed.
  const auto pass = [&](Stage stage) -> std::optional<std::string> {
    const std::vector<uint64_t> before = snapshot(linker);
    AddressWalk walk(linker, evaluator, stage);
    for (const LayoutStep& step : steps) std::visit([&](auto* item) { walk.take(item); }, step);
    walk.finish();
    if (!linker.relocatable()) plans = plan_segments(linker, evaluator);
    place_boundary_symbols(linker);
    if (std::optional<std::string> symbol = evaluator.end_pass()) return "symbol " + *symbol;
    const uint64_t needed = sizeof(Elf64_Ehdr) + plans.size() * sizeof(Elf64_Phdr);
    if (std::exchange(evaluator.headers_size, std::max(needed, evaluator.headers_size)) < needed)
      return "the headers";
    const size_t same = std::ranges::mismatch(before, snapshot(linker)).in1 - before.begin();
    if (same == before.size()) return std::nullopt;
    return fmt::format("section {}", linker.outputs[same / 3]->name);
  };
  for (int passes = 1; const std::optional<std::string> changed = pass(Stage::settling); ++passes)
    if (passes == most_layout_passes)
      fail("the value of {} does not settle\n  it may be defined in terms of itself", *changed);
  pass(Stage::settled);
  linker.stop_on_errors();
  if (linker.relocatable()) return;
  if (plans.size() >= PN_XNUM) fail("the output would have {} segments", plans.size());
  if (request.check_overlaps && (follows_addresses(linker) || !linker.script.outputs.empty())) {
    refuse_overlaps(linker, &OutputSection::address, "addresses");
    if (linker.errors.empty())
      refuse_overlaps(linker, &OutputSection::load_address, "load addresses");
    linker.stop_on_errors();
  }
  place_segments(linker, std::move(plans), evaluator.headers_size);
  place_boundary_symbols(linker);
  check_header_symbol(linker);
  find_entry(linker);
}

}  // namespace omos::linker
