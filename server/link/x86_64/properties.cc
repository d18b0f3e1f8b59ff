// .note.gnu.property: the processor features that code needs, and the protections that it suits.
// The range that a property's number lies in says how to merge it, so unknown ones merge too.
#include <map>

#include "server/link/target.h"

namespace omos::linker::target {
namespace {

enum class Merging {
  unknown,
  in_all,      // bits that every object has
  in_any,      // bits that any object has
  if_all_tell  // likewise, but only if every object has the property
};

Merging merging_of(uint32_t type) {
  const auto within = [&](uint32_t first, uint32_t last) { return type >= first && type <= last; };
  if (within(0xb0000000, 0xb0007fff) || within(0xc0000002, 0xc0007fff)) return Merging::in_all;
  if (within(0xb0008000, 0xb000ffff) || within(0xc0008000, 0xc000ffff)) return Merging::in_any;
  return within(0xc0010000, 0xc0017fff) ? Merging::if_all_tell : Merging::unknown;
}

void read_list(Bytes list, ObjectFile& file) {
  for (uint64_t at = 0; at < list.size();) {
    const auto type = load<uint32_t>(list, at);
    const uint64_t size = load<uint32_t>(list, at + 4);
    if (size == 4 && merging_of(type) != Merging::unknown)
      file.properties[type] |= load<uint32_t>(list, at + 8);
    at += 8 + align_up(size, 8);
  }
}

std::map<uint32_t, uint32_t> merge(const Linker& linker) {
  std::map<uint32_t, uint32_t> merged;
  std::map<uint32_t, size_t> tellers;
  for (const auto& file : linker.objects) {
    for (const auto& [type, bits] : file->properties) {
      uint32_t& known = merged.try_emplace(type, bits).first->second;
      known = merging_of(type) == Merging::in_all ? known & bits : known | bits;
      ++tellers[type];
    }
  }
  std::erase_if(merged, [&](const auto& property) {
    return merging_of(property.first) != Merging::in_any &&
           tellers[property.first] != linker.objects.size();
  });
  return merged;
}

void report_missing_protection(Linker& linker) {
  for (const auto& file : linker.objects) {
    const auto found = file->properties.find(GNU_PROPERTY_X86_FEATURE_1_AND);
    const uint32_t bits = found != file->properties.end() ? found->second : 0;
    for (const auto& [bit, name] : {std::pair{GNU_PROPERTY_X86_FEATURE_1_IBT, "IBT"},
                                    {GNU_PROPERTY_X86_FEATURE_1_SHSTK, "SHSTK"}})
      if ((bits & bit) == 0)
        linker.complain(linker.request.missing_protection,
                        fmt::format("{}: missing {} property\n  recompile with -fcf-protection",
                                    file->name, name));
  }
  linker.stop_on_errors();
}

}  // namespace

void read_properties(Bytes note, ObjectFile& file) {
  for_each_gnu_note(note, NT_GNU_PROPERTY_TYPE_0, [&](Bytes list) { read_list(list, file); });
}

// A protection such as the shadow stack may be turned on only if all the code suits it, and a
// processor feature is needed if any code needs it. This merges what the objects say into one note
// for ld.so.
void make_property_note(Linker& linker) {
  const LinkRequest& request = linker.request;
  if (request.missing_protection != Severity::none) report_missing_protection(linker);
  std::map<uint32_t, uint32_t> merged = merge(linker);
  uint32_t& features = merged[GNU_PROPERTY_X86_FEATURE_1_AND];
  if (request.branch_tracking) features |= GNU_PROPERTY_X86_FEATURE_1_IBT;
  linker.tracks_branches = request.tracked_plt || (features & GNU_PROPERTY_X86_FEATURE_1_IBT) != 0;
  if (request.shadow_stack) features |= GNU_PROPERTY_X86_FEATURE_1_SHSTK;
  merged[GNU_PROPERTY_X86_ISA_1_NEEDED] |= request.needed_isa_levels;

  std::string list;
  for (const auto& [type, bits] : merged)
    if (bits != 0) list += record_text(std::array<uint32_t, 4>{type, 4, bits, 0});
  if (list.empty()) return;
  linker.made.properties = &linker.new_output(".note.gnu.property", SHT_NOTE, SHF_ALLOC, 8);
  linker.made.properties->append(encode_note("GNU", NT_GNU_PROPERTY_TYPE_0, list));
}

}  // namespace omos::linker::target
