// Expands s-expressions into the m-graph. A word or string stays a value until it is used as a
// module, and is then looked up from the file that it was written in.
#include "server/blueprint/graph.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "base/files.h"
#include "proto/script_line.h"
#include "server/blueprint/glob.h"
#include "server/blueprint/node_maker.h"

namespace omos {
namespace {

struct LetScope {
  std::shared_ptr<const Inclusion> inclusion;
  std::map<std::string, NodePtr> names;
  const LetScope* outer = nullptr;
  std::vector<bool>* used_operands = nullptr;  // of the blueprint's call
};

bool is_text(const Node& node) {
  return node.op == Op::word || node.op == Op::string || node.op == Op::integer;
}

bool is_call(const Form& form, std::string_view name) {
  return !form.items.empty() && form.items[0].kind == Form::Kind::word &&
         operator_spelling(form.items[0].text) == name;
}

// One letter of Operator::operands for each operand of this call.
std::string operand_kinds(const Operator& entry, const Form& call) {
  const size_t count = call.items.size() - 1;
  std::string kinds(entry.operands);
  if (const size_t mark = kinds.find_first_of("?*"); mark != std::string::npos) {
    const size_t spare = count - std::min(count, kinds.size() - 2);
    kinds.replace(mark - 1, 2, kinds[mark] == '*' ? spare : std::min<size_t>(spare, 1),
                  kinds[mark - 1]);
  }
  if (kinds.size() != count)
    fail_at(
        call.where,
        fmt::format("too {} operands for {}", count < kinds.size() ? "few" : "many", entry.name),
        fmt::format("write {}", entry.usage));
  return kinds;
}

void refuse_cycle(const Node& use, const std::string& path) {
  std::string cycle = path;
  for (const Inclusion* user = use.inclusion.get(); user != nullptr; user = user->parent.get()) {
    cycle.insert(0, user->path + " -> ");
    if (user->path == path)
      fail_at(use.where, "a cycle of names: " + cycle, "a blueprint cannot contain itself");
  }
}

[[noreturn]] void refuse_foreign_script(const Node& use, const ScriptLine& line) {
  const std::string command =
      fmt::format("{}{}{}", line.interpreter, line.argument.empty() ? "" : " ", line.argument);
  const bool is_cut = command.ends_with("/omos") && !exists(std::string(line.interpreter));
  fail_at(use.where,
          fmt::format(
              "{} is a script for {}{}", use.path, command.substr(0, 100),
              is_cut ? "; a space ends the interpreter's path, so write #!/usr/bin/env omos" : ""),
          "name its interpreter instead, and pass the script as an argument");
}

std::map<std::string, size_t> index_programs(const Node& multiplex) {
  std::map<std::string, size_t> programs;
  for (const NodePtr& operand : multiplex.operands) {
    const std::string& name = operand->text_at(0);
    const auto is_plain = [](unsigned char byte) {
      return byte > ' ' && byte != '/' && byte != '"' && byte != '\\';
    };
    if (name.empty() || !std::ranges::all_of(name, is_plain))
      fail_at(operand->where, fmt::format("{} cannot be a program's name", string_literal(name)),
              "write (list NAME M), with a NAME that has no space, quote or slash");
    if (!programs.emplace(name, programs.size()).second)
      fail_at(operand->where, "two programs are named " + name, "name one with (list NAME M)");
  }
  return programs;
}

void refuse_source_file(const Node& use) {
  for (const char* suffix : {".c", ".cc", ".cpp", ".cxx", ".s", ".S", ".ll"})
    if (use.path.ends_with(suffix))
      fail_at(use.where, use.path + " is source text, not a module",
              fmt::format("write (source LANG {})", use.text));
}

class GraphBuilder {
 public:
  GraphBuilder(const Namespace& names, const FileJudge& judge, InputLog& inputs)
      : names_(names), judge_(judge), inputs_(inputs) {}

  NodePtr finish(NodePtr graph) const {
    maker_.check_uses(*graph);
    return graph;
  }

  // `use` has its path set.
  NodePtr open(Node use, const std::vector<NodePtr>& operands = {}) {
    maker_.count_opening(use);
    const mode_t mode = inputs_.note(InputKind::content, use.path).stamp.mode;
    if (S_ISDIR(mode) && operands.empty()) return open_folder(std::move(use));
    const std::vector<Form>* forms = forms_of(use);
    if (forms == nullptr && !operands.empty())
      fail_at(use.where, use.path + " is not a blueprint", "only blueprints take operands");
    use.op = forms == nullptr ? Op::file : Op::blueprint;
    use.is_whole_file = operands.empty();
    if (forms != nullptr) use.operands = {expand_blueprint(use, include(use), *forms, operands)};
    return make(std::move(use));
  }

  NodePtr open_text(const std::string& path, std::string_view text,
                    const std::vector<NodePtr>& operands) {
    Node use{.op = Op::blueprint, .text = path, .path = path};
    use.operands = {expand_blueprint(use, std::make_shared<Inclusion>(Inclusion{path}),
                                     read(path, text), operands)};
    return make(std::move(use));
  }

 private:
  NodePtr make(Node node) { return maker_.make(std::move(node)); }

  std::vector<Form> read(const std::string& path, std::string_view text) {
    std::vector<Form> forms = read_forms(path, text);
    maker_.allow_for(forms);
    return forms;
  }

  std::vector<Form> read_script(const Node& use, std::string_view text) {
    const ScriptLine line(text);
    if (line.is_present && !line.names_loader() &&
        !judge_.is_loader(std::string(line.interpreter), inputs_))
      refuse_foreign_script(use, line);
    refuse_source_file(use);
    const std::string_view name = line.blueprint_name();
    return name.empty() ? read(use.path, text) : read(use.path, string_literal(name));
  }

  const std::vector<Form>* forms_of(const Node& use) {
    const auto [place, is_new] = files_.try_emplace(use.path);
    if (is_new) {
      const MappedFile file(use.path);
      if (const auto text = judge_.find_blueprint(file.bytes()))
        place->second = read_script(use, *text);
    }
    return place->second ? &*place->second : nullptr;
  }

  std::shared_ptr<const Inclusion> include(const Node& use) {
    const std::string& path = inputs_.note(InputKind::location, use.path).real_path;
    refuse_cycle(use, path);
    return std::make_shared<Inclusion>(Inclusion{path, use.inclusion, name_of(use.path)});
  }

  // Holds its objects, libraries and blueprints, but not the sources and notes beside them.
  NodePtr open_folder(Node folder) {
    if (!folder.where.source) fail("{}: a folder is not a program", folder.path);
    const auto inclusion = include(folder);
    for (const std::string& name : list_folder(folder.path)) {
      const std::string path = path_from(folder.path, name);
      if (name.starts_with('.')) continue;
      const bool is_file = S_ISREG(inputs_.note(InputKind::content, path).stamp.mode);
      if (is_folder(path) || (is_file && (name.ends_with(".omos") ||
                                          !judge_.find_blueprint(MappedFile(path).bytes()))))
        folder.operands.push_back(
            open({.text = path, .path = path, .where = folder.where, .inclusion = inclusion}));
    }
    folder.op = Op::list;
    return make(std::move(folder));
  }

  NodePtr expand_blueprint(const Node& use, const std::shared_ptr<const Inclusion>& inclusion,
                           const std::vector<Form>& forms, const std::vector<NodePtr>& operands) {
    const size_t body = !forms.empty() && is_call(forms[0], "constraint-list") ? 1 : 0;
    if (forms.size() == body) fail("{}: the blueprint holds no module expression", use.path);
    if (forms.size() > body + 1)
      fail_at(forms[body + 1].where, "a blueprint holds one module expression",
              "put them in one (merge ...)");
    refuse_depth(++depth_, use.where);
    std::vector<bool> used(operands.size());
    LetScope scope{.inclusion = inclusion, .used_operands = &used};
    for (size_t i = 0; i < operands.size(); ++i)
      scope.names[fmt::format("${}", i + 1)] = operands[i];

    NodePtr module = as_module(expand(forms[body], scope));
    if (!used.empty() && !used.back())
      fail_at(operands.back()->where, fmt::format("too many operands for {}", use.text),
              fmt::format("{} does not use ${}", use.path, used.size()));
    if (body == 1) {
      const NodePtr wishes = make(
          {.op = Op::list, .operands = expand_operands(forms[0], scope), .where = forms[0].where});
      const NodePtr kind =
          make({.op = Op::string, .text = "lib-constrained", .where = forms[0].where});
      module =
          make({.op = Op::specialize, .operands = {kind, wishes, module}, .where = forms[0].where});
    }
    --depth_;
    return module;
  }

  NodePtr as_module(const NodePtr& value) {
    if (!is_text(*value) && value->op != Op::list) return value;
    Node node{.text = value->text, .where = value->where, .inclusion = value->inclusion};
    if (value->op == Op::list) {
      for (const NodePtr& item : value->operands) node.operands.push_back(as_module(item));
      return make(std::move(node));
    }
    node.path = find(&Namespace::find_name, *value);
    return open(std::move(node));
  }

  NodePtr as_file_name(const Node& text) {
    Node name = text;
    name.path = find(&Namespace::find_file, text);
    return make(std::move(name));
  }

  NodePtr as_file_names(const Node& value, const Operator& entry) {
    if (is_text(value)) return as_file_name(value);
    if (value.op != Op::list)
      fail_at(value.where, "a file's name is expected here", fmt::format("write {}", entry.usage));
    Node list{.op = Op::list, .where = value.where, .inclusion = value.inclusion};
    for (const NodePtr& item : value.operands) list.operands.push_back(as_file_names(*item, entry));
    return make(std::move(list));
  }

  // Each name becomes a whole path, so that it means the same file wherever the list is used.
  NodePtr as_source_files(const NodePtr& value) {
    if (is_text(*value) && !value->path.empty()) return value;
    Node files{.op = Op::list, .where = value->where, .inclusion = value->inclusion};
    if (is_text(*value)) {
      files.op = Op::string;
      files.text = files.path = path_from(folder_of(value->inclusion->path), value->text);
    } else if (value->op != Op::list) {
      fail_at(value->where, "a source file's name is expected here",
              "write (source LANG (list FILE...) [FLAGS])");
    }
    for (const NodePtr& item : value->operands) files.operands.push_back(as_source_files(item));
    return make(std::move(files));
  }

  // The items of the list that a glob, pkg-config or pkg-config-flags stands for.
  std::vector<NodePtr> items_for(const Node& call) {
    std::vector<NodePtr> items;
    for (const std::string& text : call.op == Op::glob ? glob(call) : judge_.ask_pkg_config(call)) {
      Node item{.op = Op::string, .text = text, .where = call.where, .inclusion = call.inclusion};
      if (call.op != Op::pkg_config_flags) item.path = text;
      items.push_back(call.op == Op::pkg_config ? open(std::move(item)) : make(std::move(item)));
    }
    return items;
  }

  std::vector<std::string> glob(const Node& call) {
    const std::string& pattern = call.text_at(0);
    const std::string folder = folder_of(call.inclusion->path);
    std::vector<std::string>& files = globs_[{folder, pattern}];
    if (files.empty()) files = files_matching(pattern, folder, inputs_);
    if (files.empty())
      fail_at(call.where, "no file matches " + string_literal(pattern),
              pattern.starts_with('/') ? "a glob matches files, and no folders or installed names"
                                       : "a relative pattern starts in " + folder,
              Status::not_found);
    return files;
  }

  std::string find(decltype(&Namespace::find_name) search, const Node& name) const {
    if (!name.path.empty()) return name.path;
    const std::string folder = folder_of(name.inclusion->path);
    std::string path = (names_.*search)(name.text, folder);
    if (path.empty())
      fail_at(name.where, fmt::format("{}: no such file or blueprint", name.text),
              name.text.starts_with('/') ? "`omosctl blueprints` lists the installed names"
                                         : "a relative name is sought in " + folder,
              Status::not_found);
    return path;
  }

  // An operand of multiplex, as (list NAME M).
  NodePtr as_named_program(const NodePtr& value) {
    Node pair{.operands = value->operands, .where = value->where};
    if (is_text(*value)) {
      std::string name = name_of(value->text);
      if (name.ends_with(".omos")) name.erase(name.rfind('.'));
      pair.operands = {make({.op = Op::string, .text = name, .where = value->where}), value};
    } else if (value->op != Op::list || pair.operands.size() != 2 || !is_text(*pair.operands[0])) {
      fail_at(value->where, "this program has no name", "write (list NAME M)");
    }
    pair.operands[1] = as_module(pair.operands[1]);
    return make(std::move(pair));
  }

  NodePtr expand(const Form& form, const LetScope& scope) {
    if (form.kind == Form::Kind::list) {
      refuse_depth(++depth_, form.where);
      NodePtr node = expand_call(form, scope);
      --depth_;
      return node;
    }
    if (form.kind == Form::Kind::word)
      if (NodePtr bound = look_up(form, scope)) return bound;
    const Op op = form.kind == Form::Kind::word     ? Op::word
                  : form.kind == Form::Kind::string ? Op::string
                                                    : Op::integer;
    return make({op, form.text, "", form.number, {}, form.where, scope.inclusion});
  }

  static NodePtr look_up(const Form& word, const LetScope& innermost) {
    for (const LetScope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      const auto found = scope->names.find(word.text);
      if (found == scope->names.end()) continue;
      if (scope->used_operands != nullptr)
        scope->used_operands->at(std::stoul(word.text.substr(1)) - 1) = true;
      return found->second;
    }
    if (word.text.size() > 1 && word.text[0] == '$' &&
        word.text.find_first_not_of("0123456789", 1) == std::string::npos)
      fail_at(word.where, fmt::format("operand {} was not given", word.text),
              "this blueprint is an operator: call it as (NAME OPERAND...)");
    return nullptr;
  }

  std::vector<NodePtr> expand_operands(const Form& call, const LetScope& scope) {
    std::vector<NodePtr> operands;
    for (size_t i = 1; i < call.items.size(); ++i) operands.push_back(expand(call.items[i], scope));
    return operands;
  }

  NodePtr expand_call(const Form& call, const LetScope& scope) {
    if (call.items.empty() || call.items[0].kind == Form::Kind::list)
      fail_at(call.where, "an operator's name must follow (", "for a list, write (list X...)");
    if (is_call(call, "let")) return expand_let(call, scope);
    if (is_call(call, "in-folder")) return expand_in_folder(call, scope);
    if (is_call(call, "constraint-list"))
      fail_at(call.where, "constraint-list must open its file", "here, write (constrain SPEC M)");
    const Form& head = call.items[0];
    if (const Operator* entry = find_operator(head.text))
      return expand_built_in(*entry, call, scope);

    const std::string path = names_.find_operator(head.text, folder_of(scope.inclusion->path));
    if (path.empty()) refuse_operator(head);
    return open(
        {.text = head.text, .path = path, .where = call.where, .inclusion = scope.inclusion},
        expand_operands(call, scope));
  }

  [[noreturn]] void refuse_operator(const Form& head) const {
    std::vector<std::string> known = operator_names();
    for (const auto& [name, path] : names_.list()) known.push_back(name.substr(1));
    const std::string closest = closest_name(head.text, known);
    fail_at(head.where, fmt::format("unknown operator {}", head.text),
            closest.empty() ? "`omosctl blueprints` lists the installed ones; a list is (list X...)"
                            : fmt::format("did you mean {}?", closest));
  }

  // Each binding sees those before it.
  NodePtr expand_let(const Form& let, const LetScope& outer) {
    constexpr std::string_view usage = "write (let ((NAME X)...) M)";
    if (let.items.size() != 3 || let.items[1].kind != Form::Kind::list)
      fail_at(let.where, "let takes a list of bindings and one expression", usage);
    LetScope scope{.inclusion = outer.inclusion, .outer = &outer};
    for (const Form& binding : let.items[1].items) {
      if (binding.items.size() != 2 || binding.items[0].kind != Form::Kind::word)
        fail_at(binding.where, "a binding is a name and one expression", usage);
      NodePtr value = expand(binding.items[1], scope);
      scope.names[binding.items[0].text] = std::move(value);
    }
    return expand(let.items[2], scope);
  }

  NodePtr expand_in_folder(const Form& call, const LetScope& outer) {
    const NodePtr name = call.items.size() == 3 ? expand(call.items[1], outer) : nullptr;
    if (!name || !is_text(*name))
      fail_at(call.where, "in-folder takes a folder and one expression",
              "write (in-folder FOLDER X)");
    const std::string folder = path_from(folder_of(outer.inclusion->path), name->text);
    // No file has this path, but its folder is the one that is meant.
    const auto inclusion =
        std::make_shared<Inclusion>(Inclusion{path_from(folder, "."), outer.inclusion});
    return expand(call.items[2], {.inclusion = inclusion, .outer = &outer});
  }

  NodePtr expand_built_in(const Operator& entry, const Form& call, const LetScope& scope) {
    Node node{.op = entry.op, .where = call.where, .inclusion = scope.inclusion};
    LetScope with_it{.inclusion = scope.inclusion, .outer = &scope};
    if (entry.op == Op::within) {
      node.number = bound_its_;
      with_it.names["it"] = make({.op = Op::it, .text = "it", .number = node.number});
    }
    const std::string kinds = operand_kinds(entry, call);
    for (size_t i = 0; i < kinds.size(); ++i) {
      const Form& form = call.items[i + 1];
      const bool binds_it = entry.op == Op::within && i == 1;
      bound_its_ += binds_it;
      const NodePtr value = expand(form, binds_it ? with_it : scope);
      bound_its_ -= binds_it;
      node.operands.push_back(as_operand(entry, kinds[i], form, value));
    }
    return finish_call(node);
  }

  // This and the next are not inlined, to keep them off the stack of each of 1,000 levels.
  [[gnu::noinline]] NodePtr as_operand(const Operator& entry, char kind, const Form& form,
                                       const NodePtr& value) {
    if ((kind == 't' || kind == 'f') && !is_text(*value))
      fail_at(form.where, "a string is expected here", fmt::format("write {}", entry.usage));
    if (entry.op == Op::multiplex) return as_named_program(value);
    if (kind == 'f') return as_file_name(*value);
    if (kind == 'F') return as_file_names(*value, entry);
    return kind == 'm' ? as_module(value) : value;
  }

  [[gnu::noinline]] NodePtr finish_call(Node& node) {
    if (node.op == Op::multiplex)
      node.programs = std::make_shared<std::map<std::string, size_t>>(index_programs(node));
    if (node.op == Op::concat) {
      for (const NodePtr& piece : std::exchange(node.operands, {})) {
        concatenated_ += piece->text.size();
        if (concatenated_ > max_blueprint_size)
          fail_at(node.where, "concat makes more than 16 MiB of text", "put the text in a file");
        // A compiler would take a leading zero for octal.
        const bool is_decimal =
            piece->op == Op::integer && piece->text.find_first_of("xX") == std::string::npos;
        node.text += is_decimal ? std::to_string(piece->number) : piece->text;
      }
      node.op = Op::string;
    }
    if (node.op == Op::glob || node.op == Op::pkg_config || node.op == Op::pkg_config_flags) {
      node.operands = items_for(node);
      node.op = Op::list;
    }
    if (node.op == Op::source && node.operands[1]->op == Op::list)
      node.operands[1] = as_source_files(node.operands[1]);
    return make(std::move(node));
  }

  const Namespace& names_;
  const FileJudge& judge_;
  InputLog& inputs_;
  std::map<std::string, std::optional<std::vector<Form>>> files_;
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> globs_;
  uint64_t bound_its_ = 0;
  size_t depth_ = 0;
  size_t concatenated_ = 0;
  NodeMaker maker_;
};

}  // namespace

NodePtr build_graph(const std::string& file, const Namespace& names, const FileJudge& judge,
                    InputLog& inputs, std::string_view wrapper) {
  const bool is_file = inputs.note(InputKind::content, file).stamp.present();
  const std::string path = is_file ? file : names.find_name(file, "/");
  if (path.empty()) throw Error(Status::not_found, file + ": no such file or blueprint");
  GraphBuilder builder(names, judge, inputs);
  const NodePtr graph = builder.open({.text = file, .path = path});
  return builder.finish(wrapper.empty() ? graph : builder.open_text(path, wrapper, {graph}));
}

NodePtr build_graph_of_text(const std::string& file, std::string_view text,
                            std::string_view wrapper, const Namespace& names,
                            const FileJudge& judge, InputLog& inputs) {
  GraphBuilder builder(names, judge, inputs);
  const NodePtr graph = builder.open_text(file, text, {});
  return builder.finish(
      wrapper.empty() ? graph : builder.open_text(file + " (specializations)", wrapper, {graph}));
}

}  // namespace omos
