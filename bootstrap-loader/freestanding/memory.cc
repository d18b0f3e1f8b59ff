// The few functions of the C library that the compiler and std::string_view call.
#include "bootstrap-loader/freestanding/machine.h"

// This file is compiled with -ffreestanding, or these loops would become calls to themselves.
#pragma GCC visibility push(hidden)
extern "C" {

void* memcpy(void* to, const void* from, size_t size) {
  omos::bare::copy_bytes(to, from, size);
  return to;
}

void* memmove(void* to, const void* from, size_t size) {
  if (to <= from) return memcpy(to, from, size);
  while (size-- > 0) static_cast<char*>(to)[size] = static_cast<const char*>(from)[size];
  return to;
}

void* memset(void* to, int byte, size_t size) {
  omos::bare::fill_bytes(to, byte, size);
  return to;
}

int memcmp(const void* one, const void* other, size_t size) {
  const auto* left = static_cast<const unsigned char*>(one);
  const auto* right = static_cast<const unsigned char*>(other);
  for (size_t index = 0; index < size; ++index)
    if (left[index] != right[index]) return left[index] - right[index];
  return 0;
}

const void* memchr(const void* bytes, int wanted, size_t size) {
  for (const auto* next = static_cast<const char*>(bytes); size > 0; --size, ++next)
    if (*next == static_cast<char>(wanted)) return next;
  return nullptr;
}

size_t strlen(const char* text) {
  size_t size = 0;
  while (text[size] != 0) ++size;
  return size;
}
}
#pragma GCC visibility pop
