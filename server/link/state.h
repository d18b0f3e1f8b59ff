// Everything that the passes of one link share.
#pragma once

#include <deque>
#include <set>
#include <unordered_map>

#include "base/files.h"
#include "server/elf/encoders.h"
#include "server/link/model.h"
#include "server/link/script/syntax.h"
#include "server/link/symbol_table.h"
#include "server/link/workers.h"

namespace omos::linker {

// A definition spelled NAME@VERSION or NAME@@VERSION in an object.
struct VersionedDefinition {
  Symbol* symbol;
  const InputFile* file;
  uint32_t index;
  std::string_view version;
  bool is_default;
};

enum class GotKind : uint8_t { address, thread_offset, tls_pair, tls_descriptor, tls_module };

struct GotEntry {
  const Symbol* symbol;  // null for tls_module
  GotKind kind;
  uint32_t index;  // of its first word
};

// A symbol that a script or --defsym defines.
struct ScriptSymbol {
  Symbol* symbol = nullptr;
  InputSection* place = nullptr;         // where it lies, unless it is absolute
  const Assignment* provider = nullptr;  // the PROVIDE that counts
  const Assignment* last = nullptr;      // the one that gives its final value
  Symbol replaced;                       // an input's definition
};

// Sections that the linker makes up; null where the output has none.
struct SyntheticSections {
  OutputSection* build_id = nullptr;
  OutputSection* properties = nullptr;
  OutputSection* dynsym = nullptr;
  OutputSection* rela_dyn = nullptr;
  OutputSection* rela_plt = nullptr;
  OutputSection* relr = nullptr;
  OutputSection* eh_frame = nullptr;
  OutputSection* eh_frame_hdr = nullptr;
  OutputSection* sframe = nullptr;
  OutputSection* plt = nullptr;
  OutputSection* plt_sec = nullptr;
  OutputSection* dynamic = nullptr;
  OutputSection* got = nullptr;
  OutputSection* got_plt = nullptr;
  OutputSection* section_names = nullptr;
};

struct Linker {
  static constexpr size_t most_errors = 20;
  static constexpr size_t symbols_per_batch = 2048;

  explicit Linker(const LinkRequest& wishes);

  bool shared() const { return request.kind == OutputKind::shared; }
  bool relocatable() const { return request.kind == OutputKind::relocatable; }
  bool keeps_relocations() const { return relocatable() || request.emit_relocations; }
  bool position_independent() const { return shared() || request.kind == OutputKind::pie; }
  // A static PIE is also one that merely has neither an interpreter nor libraries.
  bool is_static() const {
    return request.is_static ||
           (request.kind == OutputKind::pie && request.interpreter.empty() && libraries.empty());
  }
  // As for firmware, which starts with its code unless it says otherwise.
  bool lays_out_by_hand() const {
    return script.replaces_default() || request.paging != Paging::pages ||
           request.section_addresses.contains(".text");
  }
  // Whether ld.so will look symbols up for the output.
  bool binds_at_run_time() const {
    return shared() || (!is_static() && (position_independent() || !libraries.empty()));
  }
  bool has_dynamic_section() const { return position_independent() || binds_at_run_time(); }

  Bytes map(const std::string& path);        // logs it, and keeps it mapped
  Bytes map_ahead(const std::string& path);  // for any thread, and not yet logged
  std::string_view keep(std::string text) { return texts.emplace_back(std::move(text)); }
  Symbol& symbol_named(std::string_view name);  // copies the name if it is new
  // Gives a local symbol a record of its own, if it has none yet.
  Symbol& local_record(ObjectFile& file, size_t index);
  Slots& slots_for(Symbol& symbol);
  const Slots& slots_of(const Symbol& symbol) const { return slots[symbol.slots]; }
  InputSection& new_section(uint64_t size, uint64_t alignment);
  OutputSection& new_output(std::string_view name, uint32_t type, uint64_t flags,
                            uint64_t alignment = 1, uint64_t entry_size = 0);
  // A section that holds the place of `guest` within `host`. The caller makes it a member.
  InputSection& place_for(OutputSection& guest, OutputSection& host);
  OutputSection* find_output(std::string_view name) const;
  // The script's pattern that chose it, or null.
  const InputRule* rule_of(const InputSection& section) const {
    return section.rule != no_index ? &script.rules[section.rule] : nullptr;
  }
  // The for_each functions spread their visits over the threads.
  void for_each_object(const std::function<void(ObjectFile&)>& visit) {
    workers.for_each(objects, [&](const auto& file) { visit(*file); });
  }
  size_t symbol_batches() const { return symbols.all().size() / symbols_per_batch + 1; }
  std::span<Symbol* const> symbol_batch(size_t number) const;
  template <typename Visit>
  void for_each_symbol(const Visit& visit) {
    workers.for_each_index(symbol_batches(), [&](size_t number) {
      for (Symbol* symbol : symbol_batch(number)) visit(*symbol);
    });
  }
  // Errors gather, so that one run shows many, until a pass ends with stop_on_errors.
  bool wants_more_errors() const { return errors.size() < most_errors; }
  void report(std::string message);
  void complain(Severity severity, std::string message);
  void stop_on_errors() const;

  const LinkRequest& request;
  const LinkScript& script;  // empty if the request has none
  LinkResult result;
  std::vector<std::string> errors;

  // Storage that the records point into.
  struct Mapping {
    Bytes bytes;
    std::optional<MappedFile> file;  // unless the bytes are a copy
    bool logged = false;
  };
  Arena arena;
  std::mutex mappings_lock;
  std::unordered_map<std::string, Mapping> mappings;
  std::deque<std::string> texts;
  std::deque<LinkInput> inputs;
  std::deque<Symbol> local_symbols;
  std::deque<InputSection> made_sections;
  std::deque<OutputSection> output_storage;

  // Reading and resolving.
  std::vector<std::unique_ptr<ObjectFile>> objects;
  std::vector<std::unique_ptr<SharedFile>> libraries;
  std::vector<std::string> thin_members;                       // also those that are not pulled
  std::optional<std::vector<std::string>> configured_folders;  // by ld.so.conf, once it is read
  SymbolTable symbols{arena};
  std::vector<Symbol*> newly_wanted;
  std::unordered_map<const Symbol*, Symbol*> redirections;
  std::unordered_map<const Symbol*, InputSection*> kept_debug_groups;
  std::vector<VersionedDefinition> versioned_definitions;
  std::vector<DefinedVersion> versions;  // numbered from 2
  std::vector<InputSection*> commons;    // also those that a definition has replaced
  std::vector<Symbol*> roots;            // named by the request
  std::vector<Symbol*> boundaries;       // such as _end and __start_NAME
  // Whether a section may be dead though live code refers to it, as one that a script discards.
  std::atomic<bool> drops_used_sections = false;
  bool executable_stack = false;
  bool uses_gnu_symbols = false;
  bool has_compiled_code = false;  // from LTO objects

  // Scripts.
  std::deque<Assignment> requested_assignments;  // by --defsym
  std::unordered_map<const Symbol*, ScriptSymbol> script_symbols;
  std::set<const OutputRule*> failed_conditions;
  std::unordered_map<const OutputRule*, OutputSection*> described_outputs;
  bool uses_header_size = false;

  // Scanning relocations.
  std::vector<Slots> slots{1};
  std::vector<GotEntry> got;
  uint32_t got_words = 0;
  uint32_t tls_module_slot = no_index;
  std::vector<Symbol*> plt;
  std::vector<Symbol*> copies;
  size_t relative_count = 0;  // at the start of .rela.dyn
  RelocationRuns got_relocations;
  bool tracks_branches = false;
  bool names_got_base = false;  // the assembler does so whenever it uses the GOT
  bool uses_got_base = false;
  bool has_text_relocations = false;
  bool has_static_tls = false;

  // Laying out.
  std::vector<OutputSection*> outputs;
  std::unordered_map<std::string_view, OutputSection*> output_named;
  SyntheticSections made;
  std::vector<VersionsOfLibrary> needed_versions;
  EntryRun spare_local_symbols;  // in .symtab
  std::vector<Elf64_Phdr> segments;
  uint64_t base_address = 0;
  uint64_t tls_start = 0;
  uint64_t thread_pointer = 0;  // where it would point if the TLS segment were a thread's block
  uint64_t entry_address = 0;
  uint64_t section_table_offset = 0;

  Workers workers{request};  // last, so that its threads end first
};

}  // namespace omos::linker
