// The rules by which messages become JSON, and the reader and the writer.
#include "base/json.h"

#include <catch2/catch_test_macros.hpp>

#include "base/escapes.h"
#include "proto/omosctl.json.h"
#include "proto/repeated_fields.h"

namespace omos::control {
namespace {

template <typename Message>
std::string line_of(const Message& message) {
  return json_text(to_json(message));
}

TEST_CASE("zeros, empty texts and empty lists are printed") {
  CHECK(line_of(VerifyReport()) == R"({"damaged": [],"evicted": 0,"images": 0,"regions": 0})");
  CHECK(line_of(ReportedRegion()) == R"({"bytes": 0,"huge": false,"path": ""})");
}

TEST_CASE("64-bit numbers stay numbers, and fractions have six places") {
  ReportedRange range;
  range.set_start((1ULL << 53) + 1);
  range.set_end(UINT64_MAX);
  CHECK(line_of(range) == R"({"end": 18446744073709551615,"start": 9007199254740993})");
  RunTimes times;
  times.set_min_ms(1.0 / 3);
  times.set_q3_ms(2);
  CHECK(line_of(times) == R"({"median_ms": 0.0,"min_ms": 0.333333,"q1_ms": 0.0,"q3_ms": 2.0})");
}

TEST_CASE("an unset message is null") {
  BuildDetails details;
  CHECK(line_of(details) == R"({"cached": false,"image": null,"warnings": []})");
  details.mutable_image()->set_hits(3);
  CHECK(to_json(details)["image"]["hits"].asInt() == 3);
}

TEST_CASE("an optional field is left out only when it is unset") {
  ConflictsReport report;
  CHECK(line_of(report) == R"({"conflicts": []})");
  report.set_rebuilt(0);
  CHECK(line_of(report) == R"({"conflicts": [],"rebuilt": 0})");
  ReportedModule module;
  CHECK(!to_json(module).isMember("data"));
  module.mutable_data();
  CHECK(to_json(module)["data"].isObject());
}

TEST_CASE("a oneof has the value and the type of its member") {
  ReportedSetting setting;
  CHECK(to_json(setting).get("value", "absent").isNull());
  setting.set_number(0);
  CHECK(json_text(to_json(setting)["value"]) == "0");
  setting.set_flag(false);
  CHECK(json_text(to_json(setting)["value"]) == "false");
  setting.set_path("/a");
  CHECK(line_of(setting) == R"({"meaning": "","name": "","origin": "","text": "","value": "/a"})");
}

TEST_CASE("an enum's value is one word") {
  DaemonStatus status;
  status.set_huge_pages(HUGE_PAGES_MEMORY);
  CHECK(to_json(status)["huge_pages"].asString() == "memory");
}

TEST_CASE("pairs make an object, also when there are none") {
  DaemonStats stats;
  CHECK(json_text(to_json(stats)["fallbacks_by_reason"]) == "{}");
  add_pair(*stats.mutable_fallbacks_by_reason(), "stale", 2);
  add_pair(*stats.mutable_fallbacks_by_reason(), "busy", 1);
  CHECK(json_text(to_json(stats)["fallbacks_by_reason"]) == R"({"busy": 1,"stale": 2})");
}

TEST_CASE("a spread message adds its fields only if it is set") {
  BuildReport report;
  CHECK(line_of(report) == R"({"file": "","state": "refused"})");
  report.mutable_refusal()->set_status(127);
  CHECK(line_of(report) == R"({"file": "","message": "","state": "refused","status": 127})");
}

TEST_CASE("bytes that are not UTF-8 survive the wire, and are printed as lone surrogates") {
  ReportedModule sent;
  sent.set_path("/caf\xe9/\xc3\xa9");
  add_pair(*sent.mutable_left_out(), "\xff", "\n");
  ReportedModule received;
  REQUIRE(received.ParseFromString(sent.SerializeAsString()));
  CHECK(json_document(to_json(received)["path"]) == "\"/caf\\udce9/\\u00e9\"\n");
  CHECK(json_document(to_json(received)["left_out"]) == "{\n  \"\\udcff\": \"\\n\"\n}\n");
}

TEST_CASE("a list of pins is one line, and reads back byte for byte") {
  const std::vector<std::string> pins{"/a \"b\"", "/caf\xe9"};
  const std::string text = json_text(json_list(pins));
  CHECK(text == "[\"/a \\\"b\\\"\",\"/caf\xe9\"]");
  CHECK(parse_json(text) == json_list(pins));
  CHECK(parse_json("[\"open").isNull());
  CHECK(parse_json(std::string(100'000, '[')).isNull());
}

}  // namespace
}  // namespace omos::control
