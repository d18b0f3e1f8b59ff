// Writes and recognises wrappers.
#include "client-lib/omosctl/wrapper.h"

#include <sys/stat.h>

#include "base/digest.h"
#include "base/files.h"
#include "base/inputs.h"
#include "base/text.h"
#include "client-lib/omosctl/programs.h"
#include "client-lib/omosctl/with.h"
#include "proto/folders.h"
#include "proto/launcher.h"

namespace omos {
namespace {

// Opens every wrapper's blueprint.
constexpr std::string_view signature = launcher::wrapper_signature;
constexpr uint64_t max_wrapper_size = 1 << 20;

// The blueprint's first line. `head` is all that precedes it in the file, and `body` the rest of
// the blueprint. The name counts, since a copy under another name is the user's own file.
std::string signature_line(const std::string& name, std::string_view head, std::string_view body) {
  return fmt::format("{} Checksum: {:.16}\n", signature,
                     digest_of(fmt::format("{}/{}{}", name, head, body)));
}

Wrapper::Integrity integrity_of(const std::string& name, std::string_view content,
                                const launcher::Trailer& parts) {
  const std::string_view head(content.begin(), parts.blueprint.begin());
  const std::string_view line = parts.blueprint.substr(0, parts.blueprint.find('\n') + 1);
  const std::string body(parts.blueprint.substr(line.size()));
  if (line == signature_line(name, head, body)) return Wrapper::Integrity::untouched;
  const bool has_plain_loader =
      parts.loader.starts_with('/') && parts.loader.ends_with("/bin/omos") &&
      (!head.starts_with("#!") || parts.loader.find_first_of(" \t") == std::string_view::npos);
  const bool is_plausible = line == fmt::format("{}\n", signature) && has_plain_loader &&
                            has_form_of_with(body) && name_of(program_in(body)) == name;
  return is_plausible ? Wrapper::Integrity::unverified : Wrapper::Integrity::edited;
}

}  // namespace

std::optional<Wrapper> read_wrapper(const std::string& path) {
  const FileStamp stamp = stamp_of(path);
  if (!S_ISREG(stamp.mode) || stamp.size > max_wrapper_size || ::access(path.c_str(), R_OK) != 0)
    return std::nullopt;
  const MappedFile file(path);
  const std::string_view content = text_of(file.bytes());
  std::optional<launcher::Trailer> parts = launcher::read_trailer(content);
  const bool is_launcher = parts.has_value();
  if (const size_t end = content.find('\n'); content.starts_with("#!") && end < content.size())
    parts = {content.substr(2, end - 2), content.substr(end + 1)};
  if (!parts) return std::nullopt;
  // An edit may have moved the signature down, but another language's script only quotes it.
  const size_t place = parts->blueprint.find(signature);
  if (place == std::string_view::npos || (place != 0 && interpreter_of(path))) return std::nullopt;
  Wrapper wrapper{integrity_of(name_of(path), content, *parts), std::string(parts->loader),
                  program_in(std::string(parts->blueprint))};
  if (const auto words = split(parts->loader, " \t"); !is_launcher && !words.empty())
    wrapper.loader = words.front();
  return wrapper;
}

std::vector<std::string> wrappers_in(const std::string& folder) {
  std::vector<std::string> found;
  if (!is_folder(folder) || ::access(folder.c_str(), R_OK) != 0) return found;
  for (const std::string& name : list_folder(folder)) {
    const std::string path = path_from(folder, name);
    struct stat status{};
    if (::lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && read_wrapper(path))
      found.push_back(path);
  }
  return found;
}

std::string default_wrapper_folder() {
  const std::string data = data_folder();
  return data.empty() ? "" : data + "/omos/bin";
}

bool loader_fits_script() {
  const std::string loader = loader_path();
  return loader.size() <= 250 && loader.find_first_of(" \t\n") == std::string::npos;
}

std::string wrapper_content(const std::string& name, const std::string& blueprint, bool elf) {
  const std::string loader = loader_path();
  const std::string head =
      elf ? read_file(installation_folder() + "/libexec/omos/launcher") + loader
          : fmt::format("#!{}\n", loader);
  const std::string text = signature_line(name, head, blueprint) + blueprint;
  if (!elf) return head + text;
  const launcher::Footer footer{static_cast<uint32_t>(loader.size()),
                                static_cast<uint32_t>(text.size())};
  return head + text + std::string(record_text(footer));
}

}  // namespace omos
