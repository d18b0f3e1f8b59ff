// Walks the location counter through one output section's description.
#include "server/link/script/body.h"

#include <algorithm>
#include <bit>

namespace omos::linker {
namespace {

uint64_t alignment_from(ScriptEvaluator& evaluator, const Expression& expression) {
  const uint64_t alignment = std::max<uint64_t>(evaluator.number(expression), 1);
  if (std::has_single_bit(alignment) && alignment <= 1U << 30) return alignment;
  evaluator.complain(expression.place,
                     fmt::format("the alignment {} is not a power of two up to 1 GiB", alignment));
  return 1;
}

class BodyWalk {
 public:
  BodyWalk(Linker& linker, ScriptEvaluator& evaluator, OutputSection& output, bool is_last)
      : linker_(linker), evaluator_(evaluator), output_(output), is_last_(is_last) {}

  void run() {
    const OutputRule& rule = *output_.rule;
    evaluator_.dot = output_.address;
    evaluator_.section = &output_;
    evaluator_.in_section = true;
    if (rule.fill) (*this)(*rule.fill);
    for (const auto& item : rule.body) std::visit(*this, item);
    place_members(no_index);  // orphans of the same name
    evaluator_.in_section = false;
    output_.size = evaluator_.dot - output_.address;
    if (output_.size >> 47 != 0)
      evaluator_.complain(rule.place,
                          fmt::format("section {} is larger than the address space", rule.name));
    if (is_last_) output_.members = std::move(placed_);
  }

  void operator()(const InputRule* rule) { place_members(rule->number); }

  void operator()(const Assignment& assignment) {
    if (assignment.symbol != ".") return evaluator_.assign(assignment);
    const uint64_t address = evaluator_.address(assignment.value).number;
    if (address >= evaluator_.dot) return move_to(address, assignment.value.place);
    evaluator_.complain(
        assignment.value.place,
        fmt::format("the location counter cannot move backwards, from {:#x} to {:#x}",
                    evaluator_.dot, address));
  }

  void operator()(const Datum& datum) {
    const uint64_t value = evaluator_.number(datum.value);
    if (is_last_) add_bytes(std::string(record_text(value).substr(0, datum.size)));
    evaluator_.dot += datum.size;
  }

  void operator()(const Fill& fill) {
    fill_ = fill.bytes;
    if (!fill_.empty()) return;
    fill_ = record_text(static_cast<uint32_t>(evaluator_.number(fill.value)));
    std::ranges::reverse(fill_);
  }

 private:
  void add_bytes(std::string bytes) {
    InputSection& section = linker_.new_section(bytes.size(), 1);
    section.data = bytes_of(linker_.keep(std::move(bytes))).data();
    section.output = &output_;
    section.offset = evaluator_.dot - output_.address;
    placed_.push_back(&section);
  }

  void move_to(uint64_t address, const ScriptPlace& place) {
    constexpr uint64_t fill_limit = 256 << 20;
    const uint64_t gap = address - evaluator_.dot;
    if (is_last_ && gap != 0 && !fill_.empty() && output_.type != SHT_NOBITS) {
      if (gap > fill_limit) place.complain("a gap of more than 256 MiB cannot be filled");
      std::string bytes;
      while (bytes.size() < gap) bytes += fill_;
      bytes.resize(gap);
      add_bytes(std::move(bytes));
    }
    evaluator_.dot = address;
  }

  void place_members(uint32_t last_rule) {
    for (; next_ < output_.members.size() && output_.members[next_]->rule <= last_rule; ++next_) {
      InputSection& member = *output_.members[next_];
      move_to(align_up(evaluator_.dot, member.alignment()), output_.rule->place);
      member.offset = evaluator_.dot - output_.address;
      if (member.is_guest) {
        OutputSection& guest = *output_.guests.at(&member);
        guest.address = evaluator_.dot;
        guest.load_address = output_.load_address + member.offset;
      }
      evaluator_.dot += member.size;
      if (is_last_) placed_.push_back(&member);
    }
  }

  Linker& linker_;
  ScriptEvaluator& evaluator_;
  OutputSection& output_;
  bool is_last_;
  size_t next_ = 0;
  std::string fill_;
  std::vector<InputSection*> placed_;
};

}  // namespace

void align_as_described(ScriptEvaluator& evaluator, OutputSection& output) {
  const OutputRule& rule = *output.rule;
  if (rule.member_alignment) {
    const int log = std::countr_zero(alignment_from(evaluator, *rule.member_alignment));
    for (InputSection* member : output.members) member->alignment_log = log;
    output.alignment = std::max(output.alignment, uint64_t{1} << log);
  }
  for (const auto& [place, guest] : output.guests)
    output.alignment = std::max(output.alignment, place->alignment());
  if (rule.alignment)
    output.alignment = std::max(output.alignment, alignment_from(evaluator, *rule.alignment));
}

void lay_out_body(Linker& linker, ScriptEvaluator& evaluator, OutputSection& output, bool is_last) {
  BodyWalk(linker, evaluator, output, is_last).run();
}

}  // namespace omos::linker
