// Thompson's construction gives a nondeterministic automaton, and the subset construction a
// deterministic one. States whose outcome is certain are then replaced by the two that stop.
#include "server/emit/plugins/name_automaton.h"

#include <algorithm>
#include <deque>
#include <map>

#include "base/bytes.h"
#include "proto/plugin_reach.h"
#include "server/emit/plugins/expression.h"

namespace omos::modules {
namespace {

using launch::NameAutomaton;
using Kind = Expression::Kind;
using Positions = std::vector<uint32_t>;  // states of the nondeterministic automaton, sorted

constexpr size_t max_positions = 50'000;
constexpr size_t max_states = 4096;

class Nondeterministic {
 public:
  static constexpr uint32_t matched = 0;

  // Kind::byte takes one of `bytes`. The other kinds take none.
  struct Position {
    Kind kind = Kind::choice;
    std::vector<uint32_t> next;
    ByteSet bytes;
  };

  explicit Nondeterministic(const std::set<std::string>& patterns) {
    // A match may begin anywhere.
    std::vector<uint32_t> entries{add({Kind::byte, {start}, ByteSet().set()})};
    for (const std::string& pattern : patterns) {
      const std::optional<Expression> expression = read_expression(pattern);
      entries.push_back(expression ? add(*expression, matched) : matched);
    }
    positions_[start].next = std::move(entries);
  }

  const std::vector<Position>& positions() const { return positions_; }
  Positions first() const { return closure({start}, true, false); }
  bool matches_at_end(const Positions& from, bool is_at_start) const {
    return has_matched(closure(from, is_at_start, true));
  }
  static bool has_matched(const Positions& set) { return !set.empty() && set[0] == matched; }

  Positions after(const Positions& from, uint8_t byte) const {
    Positions moved;
    for (const uint32_t index : from)
      if (positions_[index].bytes.test(byte)) moved.push_back(positions_[index].next[0]);
    return closure(std::move(moved), false, false);
  }

 private:
  uint32_t add(Position position) {
    positions_.push_back(std::move(position));
    return positions_.size() - 1;
  }

  // Returns where `expression` begins, if `next` follows it.
  uint32_t add(const Expression& expression, uint32_t next) {
    if (positions_.size() > max_positions) return matched;
    switch (expression.kind) {
      case Kind::sequence:
        for (size_t i = expression.operands.size(); i-- > 0;)
          next = add(expression.operands[i], next);
        return next;
      case Kind::choice: {
        Position choice;
        for (const Expression& operand : expression.operands)
          choice.next.push_back(add(operand, next));
        return add(std::move(choice));
      }
      case Kind::repeat:
        return add_repeat(expression, next);
      default:
        return add({expression.kind, {next}, expression.bytes});
    }
  }

  uint32_t add_repeat(const Expression& repeat, uint32_t next) {
    const Expression& body = repeat.operands[0];
    uint32_t entry = next;
    if (repeat.most) {
      for (size_t i = repeat.least; i < *repeat.most; ++i)
        entry = add({.next = {add(body, entry), next}});
    } else {
      entry = add({.next = {next}});
      const uint32_t again = add(body, entry);
      positions_[entry].next.push_back(again);
    }
    for (size_t i = 0; i < repeat.least; ++i) entry = add(body, entry);
    return entry;
  }

  // All that can be reached without taking a byte, less the positions that only lead on.
  Positions closure(Positions open, bool is_at_start, bool is_at_end) const {
    std::vector<bool> seen(positions_.size());
    Positions reached;
    while (!open.empty()) {
      const uint32_t index = open.back();
      open.pop_back();
      if (seen[index]) continue;
      seen[index] = true;
      const Position& position = positions_[index];
      if (index == matched || position.kind == Kind::byte ||
          (position.kind == Kind::end_of_name && !is_at_end))
        reached.push_back(index);
      else if (position.kind != Kind::start_of_name || is_at_start)
        open.insert(open.end(), position.next.begin(), position.next.end());
    }
    std::ranges::sort(reached);
    return reached;
  }

  static constexpr uint32_t start = 1;
  std::vector<Position> positions_ = std::vector<Position>(2);
};

struct Deterministic {
  NameAutomaton header{};
  std::vector<std::vector<uint16_t>> rows = {{}, {}};  // by state, then class
};

// Bytes that no position tells apart share a class. NUL has class 0 to itself. Returns one byte of
// each class.
std::vector<uint8_t> assign_classes(const Nondeterministic& source, NameAutomaton& header) {
  std::map<std::vector<bool>, uint8_t> classes;
  std::vector<uint8_t> examples{0};
  for (unsigned byte = 1; byte < std::size(header.class_of_byte); ++byte) {
    std::vector<bool> takers;
    for (const Nondeterministic::Position& position : source.positions())
      takers.push_back(position.bytes.test(byte));
    const auto [found, is_new] = classes.emplace(std::move(takers), examples.size());
    if (is_new) examples.push_back(byte);
    header.class_of_byte[byte] = found->second;
  }
  header.class_count = examples.size();
  return examples;
}

Deterministic determinize(const Nondeterministic& source) {
  Deterministic result;
  const std::vector<uint8_t> examples = assign_classes(source, result.header);
  std::deque<Positions> states(result.rows.size());
  std::map<Positions, uint16_t> numbers;  // of all but the first, in which ^ holds
  const auto add_state = [&](const Positions& set) -> uint16_t {
    if (Nondeterministic::has_matched(set) || states.size() == max_states)
      return NameAutomaton::accepted;
    states.push_back(set);
    return states.size() - 1;
  };
  result.header.start = add_state(source.first());
  while (result.rows.size() < states.size()) {
    const Positions& from = states[result.rows.size()];
    const bool is_first = result.rows.size() == result.header.start;
    std::vector<uint16_t>& row = result.rows.emplace_back();
    row.push_back(source.matches_at_end(from, is_first) ? NameAutomaton::accepted
                                                        : NameAutomaton::rejected);
    for (size_t byte_class = 1; byte_class < examples.size(); ++byte_class) {
      const auto [known, is_new] = numbers.try_emplace(source.after(from, examples[byte_class]));
      if (is_new) known->second = add_state(known->first);
      row.push_back(known->second);
    }
  }
  return result;
}

// By state.
std::vector<bool> can_lead_to(const Deterministic& automaton, uint16_t goal) {
  std::vector<std::vector<uint16_t>> sources(automaton.rows.size());
  for (size_t state = 0; state < automaton.rows.size(); ++state)
    for (const uint16_t next : automaton.rows[state]) sources[next].push_back(state);
  std::vector<bool> leads(sources.size());
  for (std::vector<uint16_t> open{goal}; !open.empty();) {
    const uint16_t state = open.back();
    open.pop_back();
    if (leads[state]) continue;
    leads[state] = true;
    open.insert(open.end(), sources[state].begin(), sources[state].end());
  }
  return leads;
}

std::string encode_without_certain_states(Deterministic automaton) {
  const std::vector<bool> may_accept = can_lead_to(automaton, NameAutomaton::accepted);
  const std::vector<bool> may_reject = can_lead_to(automaton, NameAutomaton::rejected);
  std::vector<uint16_t> numbers;
  uint16_t count = NameAutomaton::accepted + 1;
  for (size_t state = 0; state < automaton.rows.size(); ++state) {
    if (may_accept[state] && may_reject[state])
      numbers.push_back(count++);
    else
      numbers.push_back(may_accept[state] ? NameAutomaton::accepted : NameAutomaton::rejected);
  }
  automaton.header.start = numbers[automaton.header.start];
  std::string bytes(record_text(automaton.header));
  // The rows of the two states that stop are never read.
  bytes.append(2 * sizeof(uint16_t) * automaton.header.class_count, '\0');
  for (size_t state = 0; state < automaton.rows.size(); ++state)
    if (numbers[state] > NameAutomaton::accepted)
      for (const uint16_t next : automaton.rows[state]) bytes += record_text(numbers[next]);
  bytes.resize(align_up(bytes.size(), sizeof(uint64_t)));
  return bytes;
}

}  // namespace

std::string compile_name_automaton(const std::set<std::string>& patterns) {
  return encode_without_certain_states(determinize(Nondeterministic(patterns)));
}

}  // namespace omos::modules
