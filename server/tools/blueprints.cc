// blueprints: lists the named blueprints, each with its first comment.
#include "base/text.h"
#include "server/eval/context.h"
#include "server/tools/reports.h"

namespace omos::tools {

using namespace modules;

namespace {

std::string first_comment(const std::string& path) {
  for (const std::string& line : split(read_file(path), "\r\n")) {
    const size_t mark = line.find(';');
    const size_t start = line.find_first_not_of("; \t", mark);
    if (start != std::string::npos && line.find_first_of("(\"") > mark) return line.substr(start);
  }
  return {};
}

}  // namespace

ToolReport report_blueprints(const ToolCall& call) {
  ToolReport report;
  Json::Value& list = report.json["blueprints"] = Json::arrayValue;
  for (const auto& [name, path] : namespace_of(call.evaluation).list()) {
    if (!exists(path) || is_folder(path)) continue;
    Json::Value& entry = list.append(Json::objectValue);
    entry["name"] = name.rfind('/') == 0 ? name.substr(1) : name;
    entry["path"] = path;
    entry["comment"] = first_comment(path);
    report.text += fmt::format("{:22} {}\n", entry["name"].asString(), entry["comment"].asString());
  }
  return report;
}

}  // namespace omos::tools
