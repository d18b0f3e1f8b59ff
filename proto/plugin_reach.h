// Tells whether a blueprint's operators may change a plugin, from the plugin's names alone. The
// table is made with the image, and a process asks it of each library that it loads after start-up.
// A "yes" may be wrong, and then costs a request to the daemon. A "no" never is.
// Freestanding.
#pragma once

#include <cstdint>

namespace omos::launch {

enum class NameUse : uint8_t {
  definition,  // a defined dynamic symbol that is not local
  reference,   // any dynamic symbol that is not local, defined or not
  file,        // the soname, or else the file's name
};
constexpr unsigned name_use_count = 3;

// The names that operators make for their own use hold this, and no pattern matches them.
constexpr char private_name_mark[] = ".omos.";

// A deterministic automaton over the bytes of a name and its closing NUL. The table of transitions
// follows it: a uint16_t for each state and class of bytes.
struct NameAutomaton {
  // The two states in which it stops. Every other one goes to one of them on a NUL.
  static constexpr uint16_t rejected = 0, accepted = 1;

  uint32_t start;
  uint32_t class_count;
  uint8_t class_of_byte[256];
};

// The table starts with this. Offsets count from its start, and are multiples of 8.
struct PluginReach {
  uint32_t automaton_offsets[name_use_count];  // by NameUse
  // The ascending name_hash()es of definitions that the image's global scope serves.
  uint32_t exempt_offset;
  uint64_t exempt_count;
};

inline bool accepts(const NameAutomaton& automaton, const char* name) {
  const auto* transitions = reinterpret_cast<const uint16_t*>(&automaton + 1);
  uint32_t state = automaton.start;
  for (; state > NameAutomaton::accepted; name++) {
    const uint8_t byte_class = automaton.class_of_byte[static_cast<uint8_t>(*name)];
    state = transitions[(state * automaton.class_count) + byte_class];
  }
  return state == NameAutomaton::accepted;
}

inline bool has_private_mark(const char* name) {
  for (; *name != '\0'; name++) {
    unsigned same = 0;
    while (private_name_mark[same] != '\0' && name[same] == private_name_mark[same]) same++;
    if (private_name_mark[same] == '\0') return true;
  }
  return false;
}

// FNV-1a.
inline uint64_t name_hash(const char* name) {
  uint64_t hash = 0xcbf2'9ce4'8422'2325;
  for (; *name != '\0'; name++) hash = (hash ^ static_cast<uint8_t>(*name)) * 0x100'0000'01b3;
  return hash;
}

// `table` is aligned to 8 bytes, and not empty.
inline bool is_reached(const void* table, NameUse use, const char* name) {
  const auto* bytes = static_cast<const char*>(table);
  const auto& reach = *static_cast<const PluginReach*>(table);
  const char* automaton = bytes + reach.automaton_offsets[static_cast<unsigned>(use)];
  if (!accepts(*reinterpret_cast<const NameAutomaton*>(automaton), name)) return false;
  if (use != NameUse::file && has_private_mark(name)) return false;
  if (use != NameUse::definition) return true;

  const auto* exempt = reinterpret_cast<const uint64_t*>(bytes + reach.exempt_offset);
  const uint64_t hash = name_hash(name);
  for (uint64_t low = 0, high = reach.exempt_count; low < high;) {
    const uint64_t middle = (low + high) / 2;
    if (exempt[middle] == hash) return false;
    if (exempt[middle] < hash) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return true;
}

}  // namespace omos::launch
