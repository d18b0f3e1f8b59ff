// Lays out a made-up initial stack, as the System V ABI describes it.
#include "server/capture/initial_stack.h"

#include <elf.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include <algorithm>

#include "base/files.h"

namespace omos {
namespace {

using launch::Source;

// A initial stack's memory: spare pages, the platform's name, the vDSO between guards, the stack.
constexpr uint64_t platform_offset = 2 * page_size;
constexpr uint64_t guard_offset = 3 * page_size;
constexpr uint64_t vdso_offset = 256 << 10;
constexpr uint64_t stack_offset = 1 << 20;
constexpr uint64_t memory_size = 9 << 20;
constexpr uint64_t vectors_offset = 8 << 20;  // strings lie above

// Both stacks are aligned alike, so that pointers into dead frames keep their distance. Their low
// bytes differ, so that a pointer which was partly overwritten does not pass for one.
constexpr uint64_t stack_shift = 64 * page_size - 0x5c0;

constexpr uint16_t random_word_count = 8;

// Auxiliary values that follow from the machine or the image, or that are addresses which the
// loader repairs. 27 and 28 are the size and alignment of rseq's area.
constexpr uint64_t shared_auxiliary_types[] = {
    AT_NULL,   AT_PHDR,  AT_PHENT,    AT_PHNUM,        AT_PAGESZ,     AT_BASE,
    AT_FLAGS,  AT_ENTRY, AT_PLATFORM, AT_HWCAP,        AT_CLKTCK,     AT_SECURE,
    AT_HWCAP2, 27,       28,          AT_SYSINFO_EHDR, AT_MINSIGSTKSZ};

uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

// splitmix64's finaliser: distinct inputs give values that share no pattern.
uint64_t scrambled(uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

}  // namespace

Bytes own_vdso() {
  const auto* start = reinterpret_cast<const uint8_t*>(::getauxval(AT_SYSINFO_EHDR));
  if (start == nullptr) return {};
  const auto header = load<Elf64_Ehdr>({start, page_size});
  return {start, header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr)};  // they come last
}

std::vector<Elf64_auxv_t> own_auxiliary_vector() {
  const std::string content = read_file("/proc/self/auxv");
  std::vector<Elf64_auxv_t> entries;
  for (size_t offset = 0; offset < content.size(); offset += sizeof(Elf64_auxv_t))
    entries.push_back(load<Elf64_auxv_t>(bytes_of(content), offset));
  return entries;
}

InitialStack::InitialStack(int variant, const ProgramStart& start,
                           const std::vector<std::string>& variables, size_t keyed_count)
    : variant_(variant) {
  void* memory = ::mmap(nullptr, memory_size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) fail_errno("cannot make a stack to capture with");
  memory_ = {static_cast<uint8_t*>(memory), [](uint8_t* bytes) { ::munmap(bytes, memory_size); }};
  top_ = memory_.get() + memory_size - variant * 32 * page_size;
  copy_vdso();

  const uint64_t argument_count = variant == 0 ? 1 : 4;
  std::vector<uint64_t> words{argument_count};
  for (uint64_t index = 0; index < argument_count; ++index) words.push_back(push_string("program"));
  words.push_back(0);
  process_values_.push_back({Source::argument_count, 0, argument_count, 4});
  process_values_.push_back({Source::first_argument, 0, words[1], 8, false});

  const size_t environment_index = words.size();
  for (size_t index = 0; index < variables.size(); ++index) {
    words.push_back(push_string(variables[index]));
    if (index < keyed_count)
      process_values_.push_back(
          {Source::variable, static_cast<uint16_t>(index), words.back(), 8, false});
  }
  for (int extra = 0; extra < variant * 5; ++extra) words.push_back(push_string("OTHER=1"));
  words.push_back(0);
  const size_t auxiliary_index = words.size();
  for (const uint64_t word : auxiliary_vector(start)) words.push_back(word);

  uint8_t* vectors = memory_.get() + vectors_offset - variant * stack_shift;
  std::memcpy(vectors, words.data(), words.size() * 8);
  stack_pointer_ = {address_of(vectors)};
  auxiliary_ = {stack_pointer_ + auxiliary_index * 8, stack_pointer_ + words.size() * 8};
  process_values_.push_back({Source::stack, 0, address_of(vectors), 8, false});
  process_values_.push_back(
      {Source::environment, 0, address_of(vectors + environment_index * 8), 8, false});
  process_values_.push_back({Source::auxiliary, 0, auxiliary_.start.value, 8, false});
  process_values_.push_back({Source::thread_id, 0, thread_id(), 4});
  for (uint16_t index = 0; index < random_word_count; ++index)
    process_values_.push_back({Source::random, 0, random_word(index)});
}

// ld.so only reads the vDSO's tables. A call into it faults.
void InitialStack::copy_vdso() {
  const Bytes vdso = own_vdso();
  uint8_t* guard = memory_.get() + guard_offset;
  uint8_t* copy = memory_.get() + vdso_offset + variant_ * 7 * page_size;
  if (!vdso.empty()) std::memcpy(copy, vdso.data(), vdso.size());
  const uint64_t size = align_up(vdso.size(), page_size);
  if (::mprotect(guard, stack_offset - guard_offset, PROT_NONE) != 0 ||
      ::mprotect(copy, size, PROT_READ) != 0)
    fail_errno("cannot copy the vDSO");
  vdso_ = {{address_of(copy)}, {address_of(copy) + size}};
}

// The second variant leaves a gap, which gives each string a difference of its own.
uint64_t InitialStack::push(std::string_view data) {
  top_ -= data.size() + variant_ * 17;
  std::memcpy(top_, data.data(), data.size());
  return address_of(top_);
}

uint64_t InitialStack::push_string(const std::string& text) {
  return push({text.c_str(), text.size() + 1});
}

// The name is the same in every process, so it lies apart from the strings that are guarded.
uint64_t InitialStack::place_platform(std::string_view name) {
  uint8_t* place = memory_.get() + platform_offset + variant_ * 72;
  std::ranges::copy(name, place);
  return address_of(place);
}

std::vector<uint64_t> InitialStack::auxiliary_vector(const ProgramStart& start) {
  std::vector<uint64_t> words;
  for (const auto [type, given] : own_auxiliary_vector()) {
    const auto record = [&, type = type](uint64_t address) {
      process_values_.push_back(
          {Source::auxiliary_value, static_cast<uint16_t>(type), address, 8, false});
      return address;
    };
    uint64_t value = given.a_val;
    if (type == AT_PHDR) value = start.program_headers.value;
    if (type == AT_PHNUM) value = start.program_header_count;
    if (type == AT_BASE) value = start.interpreter_base.value;
    if (type == AT_ENTRY) value = start.entry.value;
    if (type == AT_SECURE) value = 0;
    if (type == AT_SYSINFO_EHDR) value = record(vdso_.start.value);
    if (type == AT_EXECFN) value = record(push_string("program"));
    if (type == AT_PLATFORM) value = record(place_platform(reinterpret_cast<const char*>(value)));
    if (type == AT_RANDOM) {
      const std::array<uint64_t, 2> random{scrambled(101 + variant_), scrambled(201 + variant_)};
      value = record(push(record_text(random)));
      random_bytes_ = {{value}, {value + sizeof random}};
      process_values_.push_back({Source::canary, 0, random[0] & ~uint64_t{0xff}});
      process_values_.push_back({Source::pointer_guard, 0, random[1]});
    }
    words.insert(words.end(), {type, value});
  }
  return words;
}

Range InitialStack::arguments() const {
  return {{align_down(stack_pointer_.value, page_size)}, {address_of(memory_.get()) + memory_size}};
}

// getauxval reads the type of each entry on its way, and then one value.
std::optional<std::string> InitialStack::value_of_one_process(Address address) const {
  if (!auxiliary_.contains(address)) return "the arguments or the environment";
  const uint64_t offset = (address - auxiliary_.start) % sizeof(Elf64_auxv_t);
  const uint64_t type = *reinterpret_cast<const uint64_t*>(address.value - offset);
  if (offset == 0 || std::ranges::count(shared_auxiliary_types, type) != 0) return std::nullopt;
  return fmt::format("the auxiliary value of type {}", type);
}

Address InitialStack::spare_page() const { return {address_of(memory_.get())}; }

uint64_t InitialStack::thread_id() const { return variant_ == 0 ? 0x1a2b3c : 0x2c4d5e; }

uint64_t InitialStack::random_word(uint16_t index) const {
  return scrambled(1000 + (index % random_word_count) * 2 + variant_);
}

}  // namespace omos
