// The command map: an image's address layout, as a table or as a drawing.
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>

#include "base/escapes.h"
#include "base/files.h"
#include "base/inputs.h"
#include "client-lib/omosctl/images.h"
#include "client-lib/omosctl/output.h"
#include "client-lib/omosctl/programs.h"
#include "proto/image_report.json.h"
#include "server/daemon/config/config.h"

namespace omos {
namespace {

// A mapping or a module.
struct MappedSpan {
  uint64_t start = 0;
  uint64_t end = 0;
  std::string module;
  std::string protection;
  bool huge = false;
};

MappedSpan span_of(const control::ReportedModule& module) {
  return {module.start(), module.end(), module.path()};
}

MappedSpan span_of(const control::ReportedMapping& mapping) {
  return {mapping.start(), mapping.end(), mapping.module(), mapping.protection(), mapping.huge()};
}

template <typename Field>
std::vector<MappedSpan> spans_of(const Field& items) {
  std::vector<MappedSpan> spans;
  for (const auto& item : items) spans.push_back(span_of(item));
  std::ranges::sort(spans, {}, &MappedSpan::start);
  return spans;
}

std::string xml_text(std::string_view text) { return markup_text(text, "<>"); }

// Draws memory like lines of text: every row holds the same number of bytes, and empty rows are
// left out. In a row the modules lie above, and their mappings below.
class Drawing {
 public:
  Drawing(std::vector<MappedSpan> modules, std::vector<MappedSpan> mappings)
      : modules_(std::move(modules)), mappings_(std::move(mappings)) {
    for (const MappedSpan& mapping : mappings_) total_ += mapping.end - mapping.start;
    row_bytes_ = std::bit_ceil(std::max(total_ / 24, 32 * page_size));
  }

  std::string svg(const std::string& title) {
    int x = left;
    for (const LegendEntry& kind : kinds) {
      body_ +=
          fmt::format(R"(<rect x="{}" y="54" width="12" height="12" fill="{}"/>)", x, kind.colour);
      text(x + 18, 64, kind.label);
      x += 200;
    }
    uint64_t next = 0;
    for (const MappedSpan& mapping : mappings_) {
      for (uint64_t row = std::max(next, align_down(mapping.start, row_bytes_)); row < mapping.end;
           row += row_bytes_) {
        if (next != 0 && row != next) {
          text(left, y_ + 10, fmt::format("... {} not mapped ...", size_text(row - next)));
          y_ += 22;
        }
        draw_row(row);
        next = row + row_bytes_;
      }
    }
    text(left, 44,
         fmt::format("{} modules, {} mappings, {}; a row is {}", modules_.size(), mappings_.size(),
                     size_text(total_), size_text(row_bytes_)));
    return fmt::format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
        R"(font-family="monospace" font-size="11"><title>{2}</title>)"
        R"(<rect width="{0}" height="{1}" fill="white"/>)"
        R"(<text x="{3}" y="26" font-size="16" font-weight="bold">{2}</text>{4}</svg>)"
        "\n",
        left + row_width + 16, y_ + 8, xml_text(title), left, body_);
  }

 private:
  struct LegendEntry {
    const char* label;
    const char* colour;
  };
  static constexpr LegendEntry kinds[] = {{"code on huge pages", "#0b4f8a"},
                                          {"code", "#56b4e9"},
                                          {"writable data", "#e69f00"},
                                          {"read-only or guard", "#009e73"}};
  static constexpr int left = 120;
  static constexpr int row_width = 1024;
  static constexpr double letter_width = 6.7;

  static const LegendEntry& kind_of(const MappedSpan& mapping) {
    if (mapping.protection.find('x') != std::string::npos) return kinds[mapping.huge ? 0 : 1];
    return kinds[mapping.protection.find('w') != std::string::npos ? 2 : 3];
  }

  void text(double x, int y, std::string_view content) {
    body_ += fmt::format(R"(<text x="{:.1f}" y="{}" pointer-events="none">{}</text>)"
                         "\n",
                         x, y, xml_text(content));
  }

  // The part of `span` that lies in the row, with a tooltip and as much of `label` as fits.
  void box(const MappedSpan& span, uint64_t row, int y, const char* colour,
           const std::string& label) {
    const uint64_t start = std::max(span.start, row);
    const uint64_t end = std::min(span.end, row + row_bytes_);
    if (start >= end) return;
    const double scale = row_width / static_cast<double>(row_bytes_);
    const double x = left + static_cast<double>(start - row) * scale;
    const double width = std::max(static_cast<double>(end - start) * scale, 0.75);
    body_ += fmt::format(R"(<rect x="{:.2f}" y="{}" width="{:.2f}" height="15" fill="{}">)"
                         "<title>{} {:#x}-{:#x} {} {}</title></rect>\n",
                         x, y, width, colour, xml_text(span.module), span.start, span.end,
                         xml_text(span.protection), size_text(span.end - span.start));
    const auto room = static_cast<size_t>(std::max(width - 6, 0.0) / letter_width);
    if (room >= 4 && !label.empty()) text(x + 3, y + 11, label.substr(0, room));
  }

  void draw_row(uint64_t row) {
    text(12, y_ + 20, fmt::format("{:#014x}", row));
    body_ += fmt::format(R"(<rect x="{}" y="{}" width="{}" height="30" fill="#fafafa"/>)", left, y_,
                         row_width);
    for (size_t i = 0; i < modules_.size(); ++i)
      box(modules_[i], row, y_, i % 2 ? "#cfd4da" : "#e6e9ed", name_of(modules_[i].module));
    for (const MappedSpan& mapping : mappings_)
      box(mapping, row, y_ + 15, kind_of(mapping).colour, "");
    y_ += 38;
  }

  std::vector<MappedSpan> modules_;
  std::vector<MappedSpan> mappings_;
  uint64_t total_ = 0;
  uint64_t row_bytes_ = 0;
  int y_ = 82;
  std::string body_;
};

// Writing the drawing empties its file first, so that file must not be one that the image needs.
void refuse_to_overwrite_input(const std::string& out, const std::string& file,
                               const control::EntryDetails& entry) {
  std::vector<std::string> inputs{file, load_config().file};
  for (const std::string& path : entry.input_paths()) inputs.push_back(path);
  for (const control::ReportedRegion& region : entry.region_files())
    inputs.push_back(region.path());
  if (S_ISREG(stamp_of(out).mode)) refuse_if_input(out, inputs, "give --svg another file");
}

void print_mappings(const std::vector<MappedSpan>& mappings) {
  TextTable table("llrlll");
  table.add({"START", "END", "SIZE", "MODE", "PAGES", "MODULE"});
  for (const MappedSpan& mapping : mappings)
    table.add({fmt::format("{:012x}", mapping.start), fmt::format("{:012x}", mapping.end),
               size_text(mapping.end - mapping.start), mapping.protection,
               mapping.huge ? "huge" : "", mapping.module});
  table.print();
}

}  // namespace

int map_command(const CommandCall& call) {
  const std::string out = call.value("--svg");
  if (call.json() && out == "-")
    throw Error(Status::failed, "map: --json and '--svg -' both want standard output");
  const control::ImageDescription image = request_description(file_of(call, call.operands[0]));
  const control::AddressMap& map = image.report().map();
  const std::vector<MappedSpan> mappings = spans_of(map.mappings());
  if (call.has("--svg")) {
    const std::string svg = Drawing(spans_of(map.modules()), mappings).svg(call.operands[0]);
    if (out == "-") {
      fmt::print("{}", svg);
    } else {
      refuse_to_overwrite_input(out, find_file(call.operands[0]), image.cache());
      write_all(open_file(out, O_WRONLY | O_CREAT | O_TRUNC, 0666).get(), svg, out);
    }
  }
  if (call.json())
    print_json(map);
  else if (!call.has("--svg"))
    print_mappings(mappings);
  return 0;
}

}  // namespace omos
