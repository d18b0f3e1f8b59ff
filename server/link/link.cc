// A link from top to bottom, as a list of passes. passes.h says which file has each, and there a
// paragraph above it says what problem it solves.
#include "server/link/link.h"

#include "server/link/passes.h"
#include "server/link/routines.h"
#include "server/link/target.h"

namespace omos {
namespace linker {
namespace {

void lay_out_loadable(Linker& linker) {
  bind_versioned_references(linker);
  choose_libraries(linker);
  match_script_rules(linker);
  define_script_symbols(linker);
  claim_boundary_symbols(linker);
  classify_script_symbols(linker);
  check_required_symbols(linker);
  choose_exports(linker);
  collect_garbage(linker);
  report_on_inputs(linker);
  fold_identical_code(linker);
  gather_sections(linker);
  sort_members(linker);
  order_routines(linker);
  const auto write_counting_stubs = monitor_routines(linker);
  TaskGroup merging(linker.workers);
  merge_pieces(linker, merging);
  target::scan_relocations(linker);
  make_eh_frame(linker);
  merging.wait();
  make_sframe(linker);
  linker.stop_on_errors();
  make_copies(linker);
  assign_offsets(linker);
  target::make_property_note(linker);
  target::make_tables(linker);
  make_dynamic_sections(linker);
  make_identifying_notes(linker);
  keep_relocations(linker);
  make_symbol_table(linker);
  leave_room(linker);
  assign_addresses(linker);
  write_counting_stubs();
  prepare_parts(linker);
  compress_debug_sections(linker);
}

void lay_out_and_write(Linker& linker) try {
  const size_t input_count = linker.result.files.size();
  if (linker.relocatable()) {
    lay_out_relocatable(linker);
  } else {
    lay_out_loadable(linker);
  }
  finish_section_table(linker);
  hide_room(linker);
  refuse_overwriting_dependencies(linker, input_count);
  write_map(linker);
  write_output(linker);
} catch (const FileError&) {
  throw;
} catch (const Error& error) {
  if (error.status() != Status::unbuildable) throw;
  throw LayoutError(error.what());
}

}  // namespace

void run_passes(Linker& linker) {
  enter_requested_names(linker);
  load_inputs(linker);
  refuse_overwriting_inputs(linker);
  lay_out_and_write(linker);
  linker.workers.release();
}

}  // namespace linker

LinkResult link(const LinkRequest& request) {
  auto state = std::make_unique<linker::Linker>(request);
  linker::run_passes(*state);
  LinkResult result = std::move(state->result);
  // Kept where a leak checker still sees it.
  [[maybe_unused]] static const linker::Linker* volatile abandoned = nullptr;
  if (request.skip_cleanup) abandoned = state.release();
  return result;
}

}  // namespace omos
