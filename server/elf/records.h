// Arrays of fixed-size records, and tables of names, read in place.
#pragma once

#include "base/bytes.h"

namespace omos {

// Records at any alignment: archive members are aligned to two bytes only. Bytes that are too few
// for a last record are ignored.
template <typename T>
class RecordArray {
 public:
  class Iterator {
   public:
    explicit Iterator(const uint8_t* place) : place_(place) {}
    T operator*() const {
      T record;
      std::memcpy(&record, place_, sizeof(T));
      return record;
    }
    void operator++() { place_ += sizeof(T); }
    bool operator==(const Iterator&) const = default;

   private:
    const uint8_t* place_;
  };

  RecordArray() = default;
  explicit RecordArray(Bytes bytes) : data_(bytes.data()), size_(bytes.size() / sizeof(T)) {}

  const uint8_t* data() const { return data_; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  Iterator begin() const { return Iterator(data_); }
  Iterator end() const { return Iterator(data_ + size_ * sizeof(T)); }
  // Unchecked. An index that comes from the file goes through at().
  T operator[](size_t index) const { return *Iterator(data_ + index * sizeof(T)); }
  T at(size_t index, std::string_view what) const {
    if (index >= size_) fail("{} {} does not exist", what, index);
    return (*this)[index];
  }

 private:
  const uint8_t* data_ = nullptr;
  size_t size_ = 0;
};

template <typename T>
void store_unaligned(uint8_t* place, T value) {
  std::memcpy(place, &value, sizeof(T));
}

// Zero-terminated names, which other records refer to by offset.
class StringTable {
 public:
  StringTable() = default;
  explicit StringTable(Bytes bytes) {
    if (bytes.empty()) return;
    if (bytes.back() != 0) fail("a string table does not end in a zero");
    text_ = text_of(bytes);
  }

  bool contains(uint64_t offset) const { return offset < text_.size(); }
  void check(uint64_t offset) const {
    if (!contains(offset)) fail("a name at offset {} lies outside its table", offset);
  }
  const char* unchecked(uint64_t offset) const { return text_.data() + offset; }
  std::string_view at(uint64_t offset) const {
    check(offset);
    return text_.data() + offset;
  }

 private:
  std::string_view text_ = {"\0", 1};
};

}  // namespace omos
