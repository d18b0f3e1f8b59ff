// Walks the captured link maps, from the public _r_debug.
#include "server/image/routines.h"

#include <link.h>

#include <algorithm>

namespace omos {
namespace {

// The array follows the public fields of a link map, after a few private ones.
constexpr uint64_t max_private_words = 16;

Address first_link_map(const Image& image) {
  for (const ImageModule& module : image.modules)
    if (module.is_interpreter)
      if (const Address debug = module.address_of("_r_debug"); debug != Address{})
        return {image.word(debug + offsetof(r_debug, r_map))};
  return {};
}

Address entry_pointers_in(const Image& image, Address map, const ImageModule& module) {
  constexpr int64_t tags[] = {DT_STRTAB, DT_SYMTAB,     DT_STRSZ,     DT_INIT,
                              DT_FINI,   DT_INIT_ARRAY, DT_FINI_ARRAY};
  for (uint64_t skipped = 0; skipped <= max_private_words; ++skipped) {
    const Address pointers = map + sizeof(link_map) + skipped * 8;
    const auto agrees = [&](int64_t tag) {
      return image.word(pointers + tag * 8) == dynamic_entry_of(module, tag).value;
    };
    if (dynamic_entry_of(module, DT_STRTAB) != Address{} && std::ranges::all_of(tags, agrees))
      return pointers;
  }
  return {};
}

}  // namespace

Address dynamic_entry_of(const ImageModule& module, int64_t tag) {
  const std::optional<uint64_t> entry = module.elf->dynamic_entry_address(tag);
  return entry ? module.base + *entry : Address{};
}

void find_entry_pointers(Image& image) {
  // By base, which is 0 for each module that lies where it was linked.
  std::multimap<Address, Address> maps;
  for (Address map = first_link_map(image); map != Address{};
       map = {image.word(map + offsetof(link_map, l_next))})
    maps.emplace(Address{image.word(map + offsetof(link_map, l_addr))}, map);
  for (ImageModule& module : image.modules)
    for (auto [map, end] = maps.equal_range(module.base);
         map != end && module.entry_pointers == Address{}; ++map)
      module.entry_pointers = entry_pointers_in(image, map->second, module);
}

std::vector<Address> routines_of(const Image& image, const ImageModule& module, int64_t tag) {
  const std::optional<uint64_t> value = module.elf->dynamic_value(tag);
  if (!value ||
      (module.entry_pointers != Address{} && image.word(module.entry_pointers + tag * 8) == 0))
    return {};
  if (tag == DT_INIT || tag == DT_FINI) return {module.base + *value};
  const int64_t size_tag = tag == DT_INIT_ARRAY ? DT_INIT_ARRAYSZ : DT_FINI_ARRAYSZ;
  std::vector<Address> functions(module.elf->dynamic_value(size_tag).value_or(0) / 8);
  for (size_t index = 0; index < functions.size(); ++index)
    functions[index] = {image.word(module.base + *value + index * 8)};
  return functions;
}

void drop_routines(Image& image, const ImageModule& module, int64_t tag) {
  image.set_word(module.entry_pointers + tag * 8, 0);
}

void drop_first_initializers(Image& image, const ImageModule& module, uint64_t count) {
  const uint64_t skipped = 8 * (count - routines_of(image, module, DT_INIT).size());
  drop_routines(image, module, DT_INIT);
  if (skipped == 8 * routines_of(image, module, DT_INIT_ARRAY).size())
    return drop_routines(image, module, DT_INIT_ARRAY);
  for (const auto& [tag, change] :
       {std::pair{DT_INIT_ARRAY, skipped}, {DT_INIT_ARRAYSZ, -skipped}}) {
    const Address entry = image.allocate_data(sizeof(Elf64_Dyn));
    image.set_word(entry, tag);
    image.set_word(entry + offsetof(Elf64_Dyn, d_un), *module.elf->dynamic_value(tag) + change);
    image.set_word(module.entry_pointers + tag * 8, entry.value);
  }
}

}  // namespace omos
