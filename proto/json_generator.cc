// Decides how every message looks as JSON. It runs during the build, and writes a function
// to_json(message) for each message of a .proto file, and word_for(value) for each enum.
//
// Protobuf's own JSON would spell 64-bit numbers as strings and bytes as base64. It also needs
// reflection, and with that the full runtime, whose loading would slow every start of omosctl.
//
// The rules:
//   - A field appears under its own name, also when it is zero or empty. `bytes` are strings.
//   - An unset message is null. An unset field that is marked `optional` is left out.
//   - A oneof appears under its own name, with the value of the member that is set, or null.
//   - An enum's value is the last word of its name, in lower case: ENTRY_IMAGE is "image".
//   - Repeated messages with the two fields `key` and `value` make one object. Unlike the keys of a
//     protobuf map, these may be bytes.
//   - A message whose json_name starts with "..." adds its fields to the enclosing object.
//   - A message whose only field is `items` appears as that list.
#include <fmt/core.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <fstream>
#include <stdexcept>

namespace {

namespace pb = google::protobuf;

// The JSON for `value`, which is an expression of the field's type.
std::string converted(const pb::FieldDescriptor& field, const std::string& value) {
  if (field.message_type() != nullptr) return fmt::format("to_json({})", value);
  return field.enum_type() != nullptr ? fmt::format("word_for({})", value) : value;
}

std::string statement_for_list(const pb::FieldDescriptor& field) {
  const pb::Descriptor* type = field.message_type();
  const bool is_object = type != nullptr && type->field_count() == 2 &&
                         type->field(0)->name() == "key" && type->field(1)->name() == "value";
  return fmt::format(
      "json[\"{0}\"] = Json::{1}Value;\n"
      "  for (const auto& item : message.{0}()) json[\"{0}\"]{2};",
      field.name(), is_object ? "object" : "array",
      is_object ? "[item.key()] = " + converted(*type->field(1), "item.value()")
                : ".append(" + converted(field, "item") + ")");
}

std::string statement_for(const pb::FieldDescriptor& field) {
  if (field.is_repeated()) return statement_for_list(field);
  const std::string if_set = fmt::format("if (message.has_{}())", field.name());
  const std::string value = fmt::format("message.{}()", field.name());
  if (std::string_view(field.json_name()).starts_with("..."))
    return fmt::format("{} add_fields({}, json);", if_set, value);
  const pb::OneofDescriptor* oneof = field.real_containing_oneof();
  const std::string member = fmt::format("json[\"{}\"]", oneof ? oneof->name() : field.name());
  std::string assignment = fmt::format("{} = {};", member, converted(field, value));
  if (!field.has_presence()) return assignment;
  const bool is_optional = field.containing_oneof() != oneof;
  // Naming a member is enough to create it, as null.
  return fmt::format("{} {}{}", if_set, assignment, is_optional ? "" : " else " + member + ";");
}

struct GeneratedCode {
  std::string declarations;
  std::string definitions;

  void add_function(const std::string& head, const std::string& body) {
    declarations += head + ";\n";
    definitions += fmt::format("{} {{\n{}}}\n\n", head, body);
  }

  void add_enum(const pb::EnumDescriptor& type) {
    std::string body;
    for (int i = 0; i < type.value_count(); ++i) {
      const std::string name(type.value(i)->name());
      body += fmt::format("  if (value == {}) return \"{}\";\n", name,
                          boost::to_lower_copy(name.substr(name.rfind('_') + 1)));
    }
    add_function(fmt::format("const char* word_for({} value)", type.name()),
                 body + "  return \"unknown\";\n");
  }

  void add_message(const pb::Descriptor& type) {
    std::string body;
    for (int i = 0; i < type.field_count(); ++i)
      body += "  " + statement_for(*type.field(i)) + "\n";
    add_function(fmt::format("void add_fields(const {}& message, Json::Value& json)", type.name()),
                 body);
    const bool is_list = type.field_count() == 1 && type.field(0)->name() == "items";
    add_function(fmt::format("Json::Value to_json(const {}& message)", type.name()),
                 fmt::format("  Json::Value json = Json::objectValue;\n"
                             "  add_fields(message, json);\n"
                             "  return json{};\n",
                             is_list ? "[\"items\"]" : ""));
  }
};

// The set holds a file's imports, and then that file.
const pb::FileDescriptor& load_descriptors(const char* path, pb::DescriptorPool& pool) {
  std::ifstream input(path, std::ios::binary);
  pb::FileDescriptorSet set;
  const pb::FileDescriptor* last = nullptr;
  if (set.ParseFromIstream(&input))
    for (const pb::FileDescriptorProto& file : set.file()) last = pool.BuildFile(file);
  if (last == nullptr) throw std::runtime_error(fmt::format("{}: not a descriptor set", path));
  return *last;
}

std::string include_line(const pb::FileDescriptor& file, std::string_view suffix) {
  return fmt::format("#include \"{}{}\"\n", file.name().substr(0, file.name().rfind('.')), suffix);
}

void write_code(const char* path, const std::string& preamble, const pb::FileDescriptor& file,
                const std::string& code) {
  std::ofstream output(path);
  output << fmt::format("// Generated from {}.\n{}\nnamespace {} {{\n\n{}\n}}\n", file.name(),
                        preamble, boost::replace_all_copy(std::string(file.package()), ".", "::"),
                        code);
  if (!output.flush()) throw std::runtime_error(fmt::format("cannot write {}", path));
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 4) throw std::runtime_error("usage: json-generator DESCRIPTOR-SET OUT.cc OUT.h");
  pb::DescriptorPool pool;
  const pb::FileDescriptor& file = load_descriptors(arguments[1], pool);
  GeneratedCode code;
  for (int i = 0; i < file.enum_type_count(); ++i) code.add_enum(*file.enum_type(i));
  for (int i = 0; i < file.message_type_count(); ++i) code.add_message(*file.message_type(i));

  std::string preamble = "#pragma once\n#include <json/value.h>\n" + include_line(file, ".pb.h");
  for (int i = 0; i < file.dependency_count(); ++i)
    preamble += include_line(*file.dependency(i), ".json.h");
  write_code(arguments[2], include_line(file, ".json.h"), file, code.definitions);
  write_code(arguments[3], preamble, file, code.declarations);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "json-generator: %s\n", error.what());
  return 1;
}
