// The passes of a link, in the order in which link.cc runs them.
#pragma once

#include "server/link/state.h"

namespace omos::linker {

void enter_requested_names(Linker& linker);      // defined_symbols.cc
void load_inputs(Linker& linker);                // load.cc
void bind_versioned_references(Linker& linker);  // libraries.cc
void choose_libraries(Linker& linker);           // libraries.cc
void match_script_rules(Linker& linker);         // script/matching.cc
void define_script_symbols(Linker& linker);      // script/symbols.cc
void claim_boundary_symbols(Linker& linker);     // defined_symbols.cc
void classify_script_symbols(Linker& linker);    // script/symbols.cc
void check_required_symbols(Linker& linker);     // defined_symbols.cc
void choose_exports(Linker& linker);             // exports.cc
void collect_garbage(Linker& linker);            // gc.cc
void report_on_inputs(Linker& linker);           // reports.cc
void fold_identical_code(Linker& linker);        // icf.cc
void gather_sections(Linker& linker);            // sections.cc
void sort_members(Linker& linker);               // member_order.cc
// Here come the passes of routines.h.
void merge_pieces(Linker& linker, TaskGroup& tasks);  // merge.cc
// Here comes target::scan_relocations.
void make_eh_frame(Linker& linker);   // eh_frame.cc
void make_sframe(Linker& linker);     // sframe.cc
void make_copies(Linker& linker);     // copies.cc
void assign_offsets(Linker& linker);  // sections.cc
// Here target::make_tables makes the GOT, the PLT and the dynamic relocations.
void make_dynamic_sections(Linker& linker);    // dynamic.cc
void make_identifying_notes(Linker& linker);   // writer.cc
void keep_relocations(Linker& linker);         // kept_relocations.cc
void make_symbol_table(Linker& linker);        // output_symbols.cc
void leave_room(Linker& linker);               // patch/room.cc
void assign_addresses(Linker& linker);         // addresses.cc
void prepare_parts(Linker& linker);            // parts.cc
void compress_debug_sections(Linker& linker);  // compression.cc
void finish_section_table(Linker& linker);     // section_table.cc
void hide_room(Linker& linker);                // patch/room.cc
void write_output(Linker& linker);             // writer.cc
void write_map(Linker& linker);                // map_file.cc

void run_passes(Linker& linker);  // link.cc: all of the above

ElfHeaders headers_of(const Linker& linker);  // writer.cc

// Both in overwriting.cc. The second is for result.files from `first` on, which passes after
// load_inputs have read: the libraries that other libraries need.
void refuse_overwriting_inputs(const Linker& linker);
void refuse_overwriting_dependencies(const Linker& linker, size_t first);

// Instead of the passes from bind_versioned_references to compress_debug_sections.
void lay_out_relocatable(Linker& linker);  // relocatable.cc

// Steps of other passes, in defined_symbols.cc. A root survives garbage collection.
void add_root(Linker& linker, std::string_view name, bool search_archives);
void place_boundary_symbols(Linker& linker);
void check_header_symbol(Linker& linker);
void find_entry(Linker& linker);

// Both in script/symbols.cc. The second tells whether a script provides or assigns the name.
void enter_script_names(Linker& linker);
bool is_provided(const Linker& linker, std::string_view name);

// Adds a copied variable's room to its output section, after gather_sections.
void gather_copy(Linker& linker, InputSection& copy, bool constant);  // sections.cc

// By which a kept relocation names the symbol.
uint32_t symbol_table_index(const Linker& linker, const Symbol& symbol);  // kept_relocations.cc

}  // namespace omos::linker
