// A compilation is remembered by its command and source, and by the state of each file that it read
// or would have read and of each program that it ran. Only the compilers run side by side: all
// look-ups and saves are on the calling thread.
#include "server/eval/compiler.h"

#include <boost/algorithm/string/replace.hpp>
#include <list>
#include <map>

#include "base/digest.h"
#include "base/files.h"
#include "base/parallel.h"
#include "base/running_process.h"
#include "base/text.h"
#include "server/eval/compiler_command.h"
#include "server/eval/compiler_inputs.h"

namespace omos::modules {
namespace {

// For a source or header that is edited while the compiler runs.
constexpr int max_runs = 4;
constexpr size_t max_error_bytes = 15'000;
constexpr std::chrono::milliseconds progress_interval{250};

std::string memo_key(const Compilation& compilation) {
  std::string key;
  const auto add = [&](const std::string& text) { key.append(record_text(text.size())) += text; };
  for (const std::string* text :
       {&compilation.language, &compilation.path, &compilation.text, &compilation.folder})
    add(*text);
  for (const std::string& flag : compilation.flags) add(flag);
  return key;
}

cache::DerivedKey store_key(const Compilation& compilation, const CompilerCommand& command) {
  cache::DerivedKey key("compile");
  for (const std::string& word : command.words) key.add(word);
  // The driver finds `as` on PATH. The daemon has dropped every other variable that it would read.
  return key.add(variable("PATH"), compilation.path, compilation.text);
}

std::string source_file(const Compilation& compilation, const cache::DerivedFiles& store) {
  return compilation.path.empty() ? store.add(compilation.text + '\n', "source") : compilation.path;
}

// The compiler knows inline text by a file in the store, which means nothing to its author.
std::string with_text_named(std::string diagnostics, const Compilation& compilation,
                            const cache::DerivedFiles& store) {
  if (!compilation.path.empty() || !compilation.where.source) return diagnostics;
  boost::replace_all(diagnostics, source_file(compilation, store),
                     fmt::format("<text at {}>", compilation.where.describe()));
  return diagnostics;
}

Error compile_error(const Compilation& compilation, std::string diagnostics, int status) {
  if (diagnostics.size() > max_error_bytes) {
    const size_t size = diagnostics.size();
    diagnostics.resize(std::min(diagnostics.rfind('\n', max_error_bytes), max_error_bytes));
    diagnostics += fmt::format("\n[the compiler's output is cut here; {} more bytes follow]",
                               size - diagnostics.size());
  }
  if (diagnostics.empty()) diagnostics = fmt::format("the compiler ended with status {}", status);
  if (diagnostics.ends_with('\n')) diagnostics.pop_back();
  const std::string cause =
      (compilation.path.empty() ? "this source" : compilation.path) + " does not compile";
  return {status > 128 ? Status::failed : Status::unbuildable,
          fmt::format("{}\n{}", message_at(compilation.where, cause, ""), diagnostics)};
}

// A compilation that the memo does not have.
struct PendingCompilation {
  size_t index;
  const Compilation& compilation;
  CompilerCommand command;
  cache::Derivation derivation;
  std::vector<cache::Read> known_reads;
  std::string source;
  std::string stem;  // of its outputs, in the scratch folder
  int runs = 0;
  std::unique_ptr<RunningProcess> process;
};

class CompilerBatch {
 public:
  CompilerBatch(const std::vector<Compilation>& compilations, const Evaluation& evaluation,
                CompilationMemo& memo)
      : objects(compilations.size()),
        evaluation_(evaluation),
        inputs_(*evaluation.inputs),
        memo_(memo),
        store_(evaluation.derived_folder) {
    for (size_t index = 0; index < compilations.size(); ++index)
      look_up(index, compilations[index]);
  }

  void compile_the_rest() {
    if (waiting_.empty()) return;
    make_folders(store_.folder());
    scratch_.emplace(store_.folder());
    const size_t total = waiting_.size();
    const size_t processors = usable_processors();
    std::list<PendingCompilation> ended;
    while (!running_.empty() || !ended.empty() || (!waiting_.empty() && !failure)) {
      // The next compiler starts before the last one's result is stored, so no processor idles.
      const bool has_failed =
          failure || (!ended.empty() && ended.front().process->finish().status != 0);
      while (!has_failed && !waiting_.empty() && running_.size() < processors) start_next();
      if (ended.empty()) {
        report_progress(total);
        await_one(ended);
      } else if (conclude(ended.front())) {
        ended.clear();
      } else {
        waiting_.splice(waiting_.begin(), ended);
      }
    }
  }

  std::vector<CompiledObject> objects;  // with an empty path, unless it compiled
  std::optional<Error> failure;         // the first

 private:
  void look_up(size_t index, const Compilation& compilation) {
    if (const CompiledObject* known = memo_.find(memo_key(compilation))) {
      objects[index] = *known;
      return;
    }
    std::vector<cache::Read> reads =
        find_build_tool(compiler_name(compilation), compilation.where, memo_.states(), inputs_);
    const CompilerCommand command(compilation, reads.back().path);
    if (!compilation.path.empty()) {
      reads.push_back({cache::ReadKind::bytes, compilation.path});
      refuse_unless_file(compilation);
    }
    PendingCompilation pending{index,
                               compilation,
                               command,
                               {store_, store_key(compilation, command), inputs_, &memo_.states()},
                               std::move(reads)};
    if (const auto stored = pending.derivation.find())
      return accept(pending, *stored, /*is_current=*/true);
    pending.source = source_file(compilation, store_);
    waiting_.push_back(std::move(pending));
  }

  void refuse_unless_file(const Compilation& compilation) const {
    const FileStamp& stamp = inputs_.note(InputKind::content, compilation.path).stamp;
    if (!stamp.present())
      fail_at(compilation.where, compilation.path + ": no such file",
              "a word, or an item of a list, names a file; for source text, write one string",
              Status::not_found);
    if (!S_ISREG(stamp.mode))
      fail_at(compilation.where, compilation.path + " is not a file",
              "for the sources in a folder, write (glob \"FOLDER/*.c\")");
  }

  void start_next() {
    running_.splice(running_.end(), waiting_, waiting_.begin());
    PendingCompilation& pending = running_.back();
    const CompilerCommand& command = pending.command;
    pending.stem = fmt::format("{}/{}-{}", scratch_->path(), pending.index, ++pending.runs);
    pending.derivation.begin(pending.known_reads);
    pending.process = std::make_unique<RunningProcess>(
        command.to_compile(pending.source, pending.stem), command.spawn_options());
    if (!program_lists_.contains(command.words))
      program_lists_.try_emplace(command.words, command.to_list_programs(pending.source),
                                 command.spawn_options());
  }

  void report_progress(size_t total) const {
    if (!evaluation_.progress) return;
    const std::string& path = running_.front().compilation.path;
    if (total > 1)
      evaluation_.progress(fmt::format("compiling, {} of {} files done",
                                       total - waiting_.size() - running_.size(), total));
    else
      evaluation_.progress(path.empty() ? "compiling" : "compiling " + name_of(path));
  }

  void await_one(std::list<PendingCompilation>& ended) {
    std::vector<const RunningProcess*> processes;
    processes.reserve(running_.size());
    for (const PendingCompilation& pending : running_) processes.push_back(pending.process.get());
    if (const auto index = RunningProcess::await_any(processes, progress_interval))
      ended.splice(ended.end(), running_, std::next(running_.begin(), *index));
    else
      give_up_obsolete_runs();
  }

  // A source that is saved again need not wait for the compilation of its last version.
  void give_up_obsolete_runs() {
    for (auto next = running_.begin(); next != running_.end();) {
      const auto pending = next++;
      if (pending->runs >= max_runs || pending->derivation.confirm(pending->known_reads)) continue;
      pending->process->kill();
      waiting_.splice(waiting_.begin(), running_, pending);
    }
  }

  CompilerInputs inputs_of_run(const PendingCompilation& pending, const CompilerOutput& output) {
    CompilerTrace trace{.source = pending.source,
                        .search_path = output.search_path,
                        .commands = program_lists_.at(pending.command.words).finish().output,
                        .has_failed = pending.process->finish().status != 0};
    // A missing header ends the compiler before it writes its rule.
    if (trace.has_failed && !output.search_path.empty() && !exists(pending.stem + ".d"))
      run_process(pending.command.to_list_headers(pending.source, pending.stem),
                  pending.command.spawn_options());
    for (const char* rule : {".d", ".as.d"})
      if (exists(pending.stem + rule)) trace.rules.push_back(read_file(pending.stem + rule));
    return inputs_of(pending.compilation, trace);
  }

  // Returns false if the compiler must run again.
  bool conclude(PendingCompilation& pending) {
    const Compilation& compilation = pending.compilation;
    const Finished& finished = pending.process->finish();
    const CompilerOutput output = separate_output(finished.output);
    const CompilerInputs found = inputs_of_run(pending, output);
    std::vector<cache::Read> reads = found.reads();
    reads.insert(reads.end(), pending.known_reads.begin(), pending.known_reads.end());

    if (finished.status != 0 || !exists(pending.stem + ".o")) {
      // The failure is cached too, for as long as these stay.
      if (!pending.derivation.confirm(reads) && pending.runs < max_runs) return false;
      const std::string text =
          finished.status != 0
              ? with_text_named(output.diagnostics, compilation, store_)
              : "the compiler wrote no object; leave -E, -S and -o out of the flags";
      if (!failure) failure = compile_error(compilation, text, finished.status);
      return true;
    }
    if (found.includes_in_assembly && pending.command.switch_to_gnu_as()) return false;

    cache::DerivedResult result{move_to_store(pending, "o")};
    if (!output.diagnostics.empty()) result.warnings = {output.diagnostics};
    if (exists(pending.stem + ".gcno")) result.companion = move_to_store(pending, "gcno");
    const bool is_current = pending.derivation.save(reads, result);
    if (!is_current && pending.runs < max_runs) return false;
    accept(pending, result, is_current);
    return true;
  }

  std::string move_to_store(const PendingCompilation& pending, std::string_view suffix) const {
    const std::string made = fmt::format("{}.{}", pending.stem, suffix);
    return store_.move_in(made, digest_of_file(made), suffix);
  }

  void accept(const PendingCompilation& pending, const cache::DerivedResult& result,
              bool is_current) {
    CompiledObject& object = objects[pending.index];
    object = {result.file, file_kind(MappedFile(result.file).bytes()), join(result.warnings, "")};
    std::vector<std::string> noted;  // only a memo that outlasts the evaluation is told of changes
    if (evaluation_.memo != nullptr) noted = pending.derivation.noted_paths();
    if (!result.companion.empty() && evaluation_.writes_coverage_notes) {
      object.coverage_notes = place_coverage_notes(result.companion, pending.compilation);
      noted.push_back(object.coverage_notes);
    }
    if (is_current) memo_.add(memo_key(pending.compilation), object, noted);
  }

  // Notes and counts hold the stamp of one run of the compiler, so counts of other notes are void.
  std::string place_coverage_notes(const std::string& stored, const Compilation& compilation) {
    const std::string stem = coverage_stem(compilation);
    std::string path = stem + ".gcno";
    if (const std::string notes = read_file(stored); !exists(path) || read_file(path) != notes) {
      if (exists(path)) ::unlink((stem + ".gcda").c_str());
      replace_file(path, notes, stamp_of(folder_of(path)).mode & 0644);
      memo_.forget({path});
    }
    inputs_.note(InputKind::content, path);
    return path;
  }

  const Evaluation& evaluation_;
  InputLog& inputs_;
  CompilationMemo& memo_;
  cache::DerivedFiles store_;
  std::optional<ScratchFolder> scratch_;  // outlives the processes that write to it
  std::map<std::vector<std::string>, RunningProcess> program_lists_;  // by the command's words
  std::list<PendingCompilation> waiting_;
  std::list<PendingCompilation> running_;
};

}  // namespace

std::vector<CompiledObject> compile_all(const std::vector<Compilation>& compilations,
                                        const Evaluation& evaluation, CompilationMemo& memo,
                                        std::vector<CompilerWarning>& warnings) {
  CompilerBatch batch(compilations, evaluation, memo);
  batch.compile_the_rest();
  const cache::DerivedFiles store(evaluation.derived_folder);
  for (size_t i = 0; i < compilations.size(); ++i)
    if (const CompiledObject& object = batch.objects[i]; !object.warnings.empty())
      warnings.push_back(
          {name_of(object.path), with_text_named(object.warnings, compilations[i], store)});
  if (batch.failure) throw Error(*batch.failure);
  return std::move(batch.objects);
}

std::string compile(const Compilation& compilation, const Evaluation& evaluation) {
  CompilationMemo own_memo;
  std::vector<CompilerWarning> ignored;
  CompilationMemo& memo = evaluation.memo != nullptr ? *evaluation.memo : own_memo;
  return compile_all({compilation}, evaluation, memo, ignored)[0].path;
}

}  // namespace omos::modules
