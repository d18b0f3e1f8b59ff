// A record is text: the line "omos record 1", then COUNT, a tab and a routine on each line, in the
// order of their first calls.
#include "server/eval/records.h"

#include <algorithm>

#include "base/digest.h"
#include "base/text.h"
#include "proto/folders.h"
#include "server/eval/arguments.h"
#include "server/eval/generate.h"

namespace omos::modules {
namespace {

constexpr std::string_view signature = "omos record ";
constexpr std::string_view first_line = "omos record 1";

// The linker moves both weak symbols to its own tables.
constexpr std::string_view recorder = R"c(
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#define PLACEHOLDER(name, section) \
  __asm__(".pushsection " section "; .weak " name "; .hidden " name "; " name ": .zero 16; .popsection")
PLACEHOLDER("__omos_routine_names", ".rodata");
PLACEHOLDER("__omos_routine_counters", ".bss");
struct counter { long negated_calls; unsigned first_call, unused; };
__attribute__((visibility("hidden"))) extern const char __omos_routine_names[];
__attribute__((visibility("hidden"))) extern struct counter __omos_routine_counters[];
static pid_t first_process;
static int is_another_file(void) {
  struct stat status;
  if (stat(RECORD, &status) != 0) return 0;
  if (!S_ISREG(status.st_mode)) return 1;
  char start[sizeof SIGNATURE] = "";
  FILE* file = fopen(RECORD, "re");
  if (file) fread(start, 1, sizeof start - 1, file), fclose(file);
  return status.st_size != 0 && strcmp(start, SIGNATURE) != 0;
}
__attribute__((constructor(101))) static void start(void) { first_process = getpid(); }
__attribute__((destructor(101))) static void finish(void) {
  if (getpid() != first_process) return;
  if (is_another_file())
    return (void)fprintf(stderr, "omos: %s is not a record, and stays as it is; name another\n", RECORD);
  const struct counter* counter = __omos_routine_counters;
  const unsigned ran = (unsigned)counter->negated_calls;
  struct { const char* name; long calls; }* rows = calloc(ran + 1, sizeof *rows);
  char draft[sizeof RECORD + 24];
  snprintf(draft, sizeof draft, "%s.draft-%d", RECORD, (int)first_process);
  FILE* file = rows ? fopen(draft, "we") : NULL;
  if (!file) return perror("omos: cannot write " RECORD);
  for (const char* name = __omos_routine_names; *name; name += strlen(name) + 1)
    if ((++counter)->negated_calls != 0 && counter->first_call < ran) {
      rows[counter->first_call].name = name;
      rows[counter->first_call].calls = -counter->negated_calls;
    }
  fputs(FIRST_LINE "\n", file);
  for (unsigned row = 0; row < ran; ++row)
    if (rows[row].name) fprintf(file, "%ld\t%s\n", rows[row].calls, rows[row].name);
  if (ferror(file) | fclose(file) || rename(draft, RECORD)) {
    perror("omos: cannot write " RECORD);
    unlink(draft);
  }
  free(rows);
}
)c";

// Without a name, the record is found by the objects' own names.
std::string record_path(const Node& specialize, const Module& module) {
  std::string objects;
  for (const Part& part : module.parts)
    if (!part.unit->is_stock())
      objects +=
          (part.origin->op == Op::source ? part.origin->inclusion->path : part.unit->path) + '\n';
  if (objects.empty())
    fail_at(specialize.where,
            fmt::format("\"{}\" needs objects or archives", specialize.text_at(0)),
            "count-calls counts the calls of a stock program");
  if (specialize.operands.size() == 3) {
    const std::vector<const Node*> arguments = items_of(*specialize.operands[1]);
    if (arguments.size() != 2 || arguments[0]->text != "record" || arguments[1]->op != Op::string)
      fail_at(specialize.operands[1]->where, "a record is expected here",
              "write (list \"record\" \"FILE\")");
    return path_from(folder_of(specialize.inclusion->path), arguments[1]->text);
  }
  const std::string folder = data_folder();
  if (folder.empty())
    fail_at(specialize.where, "there is no home folder to hold the record",
            "name one: (list \"record\" \"FILE\")");
  return fmt::format("{}/omos/records/{}", folder, digest_of(objects).substr(0, 32));
}

}  // namespace

std::string monitor_objects(const Node& specialize, Module& module) {
  const std::string path = record_path(specialize, module);
  // The recorder checks again, since the record is no input of this image.
  if (exists(path)) {
    const MappedFile file(path);
    if (!file.bytes().empty() && !text_of(file.bytes()).starts_with(signature))
      fail_at(specialize.where, path + " is not a record, and would be overwritten",
              "name another file");
  }
  make_folders(folder_of(path));
  for (Part& part : module.parts) part.monitored = !part.unit->is_stock();
  return fmt::format("#define RECORD {}\n#define SIGNATURE {}\n#define FIRST_LINE {}\n{}",
                     c_literal(path), c_literal(signature), c_literal(first_line), recorder);
}

void reorder_objects(const Node& specialize, Module& module, NodeEvaluator& evaluator) {
  const std::string path = record_path(specialize, module);
  if (!evaluator.evaluation().inputs->note(InputKind::content, path).stamp.present())
    return evaluator.warn(specialize.where,
                          "there is no record yet: run these objects under \"monitor\"");
  const std::vector<std::string> lines = split(read_file(path), "\r\n");
  if (lines.empty() || lines[0] != first_line)
    fail_at(specialize.where, path + " is not a record of this release",
            "record it again with \"monitor\"");
  auto order = std::make_shared<RoutineOrder>();
  for (size_t line = 1; line < lines.size(); ++line)
    order->try_emplace(lines[line].substr(lines[line].find('\t') + 1), line);
  for (Part& part : module.parts) part.routine_order = order;
}

}  // namespace omos::modules
