// The checks on a plugin pass's requests.
#include "server/passes/plugins/image_editor.h"

#include <algorithm>
#include <cctype>

#include "server/capture/module_file.h"
#include "server/passes/plugins/module_tables.h"

namespace omos {
namespace {

constexpr uint64_t word_size = 8;
constexpr size_t max_count_name = 64;

bool is_static(const Image& image) { return image.executable().elf->interpreter().empty(); }

Range range_of(const ImageModule& module, const Elf64_Phdr& segment, uint64_t size) {
  return {module.base + segment.p_vaddr, module.base + segment.p_vaddr + size};
}

}  // namespace

ImageEditor::ImageEditor(Image& image, const std::set<std::string>& scope) : image_(image) {
  for (ImageModule& module : image.modules) {
    // ld.so was captured while it ran, and resumes from there.
    if (module.is_interpreter || !(scope.empty() || scope.contains(module.real_path))) continue;
    modules_.push_back(&module);
    add_areas(module);
    if (!is_static(image)) continue;
    for (const AddressSlot& slot : address_slots(*module.elf))
      self_relocated_.insert(module.base + slot.place);
  }
}

// The padding between segments is left out, because the image need not store it.
void ImageEditor::add_areas(const ImageModule& module) {
  for (const Elf64_Phdr& segment : loaded_segments(*module.elf)) {
    const Range whole = range_of(module, segment, segment.p_memsz);
    for (const Range owned : {module.span, module.split_data})
      if (whole.overlaps(owned))
        areas_.push_back({{std::max(whole.start, owned.start), std::min(whole.end, owned.end)},
                          &module,
                          (segment.p_flags & PF_X) != 0});
  }
}

ImageModule& ImageEditor::module(size_t index) const {
  if (index >= modules_.size()) fail("there is no module {}: M has {}", index, modules_.size());
  return *modules_[index];
}

bool ImageEditor::is_per_process(Range range) const {
  const Address earliest = range.start - (word_size - 1);
  for (auto next = image_.fixups.lower_bound(earliest);
       next != image_.fixups.end() && next->first < range.end; ++next)
    if (range.start < next->first + next->second.size) return true;
  const auto word = self_relocated_.lower_bound(earliest);
  return word != self_relocated_.end() && *word < range.end;
}

const ImageEditor::Area& ImageEditor::area_for(std::string_view verb, Address address,
                                               uint64_t size) const {
  const auto refuse = [&](std::string_view why) {
    fail("cannot {} {} bytes at {:#x}: {}", verb, size, address.value, why);
  };
  const auto area = std::ranges::find_if(
      areas_, [&](const Area& candidate) { return candidate.range.contains(address); });
  if (area == areas_.end()) refuse("that is outside the modules of M and the pass's own room");
  if (size > area->range.end - address)
    refuse(area->module != nullptr ? "they run past the end of a segment of " + area->module->path
                                   : "they run past the end of the room that was allocated");
  if (is_per_process({address, address + size})) refuse("a word there is filled at each launch");
  return *area;
}

Bytes ImageEditor::read(Address address, uint64_t size) const {
  area_for("read", address, size);
  return image_.bytes(address, size);
}

void ImageEditor::write(Address address, Bytes bytes) {
  const Area& area = area_for("write", address, bytes.size());
  const Elf64_Phdr* tls = area.module != nullptr ? area.module->elf->segment(PT_TLS) : nullptr;
  // ld.so has copied them for the first thread, so only later threads would see the change.
  if (tls != nullptr && tls->p_filesz != 0 &&
      range_of(*area.module, *tls, tls->p_filesz).overlaps({address, address + bytes.size()}))
    fail("cannot write {} bytes at {:#x}: they are initial values of thread-local variables",
         bytes.size(), address.value);
  std::ranges::copy(bytes, image_.bytes(address, bytes.size()).begin());
  find_pointers({address, address + bytes.size()}, area.range);
  has_written_ = true;
  if (area.is_code) changed_code_.insert(area.module);
}

// Any eight bytes whose value lies among the image's addresses are one of them, at any alignment
// and however many writes they took. Those addresses are random, so no other number gets there.
void ImageEditor::find_pointers(Range written, Range area) {
  image_.pointers.unmark(written);
  for (Address word = std::max(area.start, written.start - (word_size - 1));
       word < written.end && word + word_size <= area.end; word = word + 1)
    if (image_.slid.contains({image_.word(word)})) image_.pointers.mark(word);
}

Address ImageEditor::allocate(Address (Image::*take)(uint64_t), uint64_t size) {
  if (is_static(image_)) fail("a static program has no spare room");
  if (size == 0 || size > UINT32_MAX) fail("cannot allocate {} bytes", size);
  const Address start = (image_.*take)(size);
  areas_.push_back({{start, start + size}});
  return start;
}

void ImageEditor::count(size_t module, const std::string& name, uint64_t amount) const {
  const auto is_allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (name.empty() || name.size() > max_count_name || !std::ranges::all_of(name, is_allowed))
    fail("the name of a count has 1 to {} letters, digits and underscores", max_count_name);
  // The prefix keeps them apart from the counts of OMOS's own passes.
  this->module(module).counts["pass_" + name] += amount;
}

}  // namespace omos
