// What one plugin pass may read and change in an image.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "server/image/image.h"

namespace omos {

// A request that is not allowed throws an Error, and changes nothing.
class ImageEditor {
 public:
  // `scope` is PluginPass::modules.
  ImageEditor(Image& image, const std::set<std::string>& scope);

  const Image& image() const { return image_; }
  const std::vector<ImageModule*>& modules() const { return modules_; }
  ImageModule& module(size_t index) const;
  // Whether any of these bytes is filled at each launch, whatever the image holds.
  bool is_per_process(Range range) const;

  Bytes read(Address address, uint64_t size) const;
  void write(Address address, Bytes bytes);
  Address allocate_code(uint64_t size) { return allocate(&Image::allocate_code, size); }
  Address allocate_data(uint64_t size) { return allocate(&Image::allocate_data, size); }
  void count(size_t module, const std::string& name, uint64_t amount) const;

  bool has_written() const { return has_written_; }
  const std::set<const ImageModule*>& changed_code() const { return changed_code_; }

 private:
  // Bytes that the pass may access.
  struct Area {
    Range range;
    const ImageModule* module = nullptr;  // null for room that the pass allocated
    bool is_code = false;
  };

  void add_areas(const ImageModule& module);
  const Area& area_for(std::string_view verb, Address address, uint64_t size) const;
  void find_pointers(Range written, Range area);
  Address allocate(Address (Image::*take)(uint64_t), uint64_t size);

  Image& image_;
  std::vector<ImageModule*> modules_;
  std::vector<Area> areas_;
  std::set<Address> self_relocated_;  // the words that a static program fills when it starts
  bool has_written_ = false;
  std::set<const ImageModule*> changed_code_;
};

}  // namespace omos
