// `omosctl inspect [--json] FILE...` runs this program. It reports what it takes to load each
// file: its libraries, symbols, relocations and constructors.
#include <cstdio>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/escapes.h"
#include "base/text.h"
#include "server/inspect/summary.h"

namespace omos {
namespace {

// Such as "12 relative, 3 copy", without the counts that are zero.
std::string counts_text(const Json::Value& counts,
                        std::initializer_list<std::pair<const char*, const char*>> labels) {
  std::vector<std::string> parts;
  for (const auto& [key, label] : labels)
    if (const uint64_t count = counts[key].asUInt64())
      parts.push_back(fmt::format("{} {}", count, label));
  return parts.empty() ? "none" : join(parts, ", ");
}

std::string list_text(const Json::Value& list, std::string_view separator) {
  std::vector<std::string> items;
  for (const Json::Value& item : list) items.push_back(item.asString());
  return join(items, separator);
}

void print_summary(const Json::Value& file) {
  const auto row = [](std::string_view label, const std::string& text) {
    if (!text.empty()) fmt::print("  {:<17} {}\n", label, printable(text));
  };
  const std::string kind = file["kind"].asString();
  fmt::print("{}: {}\n", printable(file["file"].asString()), kind);
  row("interpreter", file["interpreter"].asString());
  row("build id", file["build_id"].asString());
  row("soname", file["soname"].asString());
  row("needs", list_text(file["needed"], " "));
  row("rpath", list_text(file["rpath"], ":"));
  row("runpath", list_text(file["runpath"], ":"));
  row("bytes",
      counts_text(file["sizes"], {{"code", "code"}, {"constants", "constants"}, {"data", "data"}}));
  row("symbols", counts_text(file["symbols"], {{"exported", "exported"},
                                               {"imported", "imported"},
                                               {"table", "in the symbol table"}}));
  const uint64_t for_linker = file["link_relocations"].asUInt64();
  if (kind == "object") {
    row("relocations", fmt::format("{} for the linker", for_linker));
  } else if (kind != "region") {
    const char* plt = file["bind_now"].asBool() ? "PLT (bound at start)" : "PLT (lazy)";
    row("relocations", counts_text(file["relocations"], {{"relative", "relative"},
                                                         {"symbolic", "symbolic"},
                                                         {"plt", plt},
                                                         {"copy", "copy"},
                                                         {"ifunc", "IFUNC"},
                                                         {"tls", "TLS"}}));
    row("--emit-relocs", for_linker == 0 ? "no" : fmt::format("yes, {} kept", for_linker));
  }
  if (kind != "region") row("constructors", file["constructors"].asString());
  row("debug information", file["debug_information"].asBool() ? "yes" : "no");
}

// Prints nothing unless every file can be read, so that the JSON is one object either way.
void inspect(const std::vector<std::string>& paths, bool json) {
  if (paths.empty())
    throw Error(Status::failed, "inspect: expected FILE...; see 'omosctl inspect --help'");
  Json::Value report;
  for (const std::string& path : paths) report["files"].append(summarize_elf(path));
  if (json) {
    fmt::print("{}", json_document(report));
  } else {
    const char* separator = "";
    for (const Json::Value& file : report["files"]) {
      fmt::print("{}", std::exchange(separator, "\n"));
      print_summary(file);
    }
  }
  if (std::fflush(stdout) != 0) throw Error(Status::failed, "cannot write to standard output");
}

int report_failure(const char* message, Status status, bool json) {
  std::fprintf(stderr, "omosctl: %s\n", printable(message).c_str());
  Json::Value failure;
  failure["error"] = message;
  failure["status"] = static_cast<int>(status);
  if (json) std::fputs(json_document(failure).c_str(), stdout);
  return static_cast<int>(status);
}

}  // namespace
}  // namespace omos

// omosctl has parsed the options. It passes [--json] [--] FILE...
int main(int argc, char** argv) {
  int first = std::min(argc, 1);
  const auto take = [&](std::string_view word) {
    const bool is_next = first < argc && argv[first] == word;
    first += is_next ? 1 : 0;
    return is_next;
  };
  const bool json = take("--json");
  take("--");
  try {
    omos::inspect({argv + first, argv + argc}, json);
    return 0;
  } catch (const omos::Error& error) {
    return omos::report_failure(error.what(), error.status(), json);
  } catch (const std::exception& error) {
    return omos::report_failure(error.what(), omos::Status::failed, json);
  }
}
