// The one JSON reader and the one writer. Bytes that are not UTF-8, as in a path, pass through both
// unchanged; json_document in escapes.h spells them out for users.
#pragma once

#include <json/reader.h>
#include <json/writer.h>

#include <memory>
#include <string>

namespace omos {

// Null if the text is not JSON.
inline Json::Value parse_json(const std::string& text) {
  const std::unique_ptr<Json::CharReader> reader(Json::CharReaderBuilder().newCharReader());
  Json::Value value;
  try {
    if (reader->parse(text.data(), text.data() + text.size(), &value, nullptr)) return value;
  } catch (const Json::Exception&) {
    return {};  // nested too deeply
  }
  return {};
}

// Without an `indentation`, all is on one line.
inline std::string json_text(const Json::Value& value, const char* indentation = "") {
  Json::StreamWriterBuilder writer;
  writer["indentation"] = indentation;
  writer["enableYAMLCompatibility"] = true;  // no space before a colon
  writer["precision"] = 6;
  writer["precisionType"] = "decimal";
  writer["emitUTF8"] = true;  // JsonCpp's own escaping swallows the bytes after a stray one
  return Json::writeString(writer, value);
}

template <typename Texts>
Json::Value json_list(const Texts& texts) {
  Json::Value list = Json::arrayValue;
  for (const std::string& text : texts) list.append(text);
  return list;
}

}  // namespace omos
