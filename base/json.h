// JSON as replies and pins use it. Bytes that are not UTF-8, as in a path, pass through unchanged.
// For JSON that users read, see escapes.h.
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

inline std::string json_text(const Json::Value& value) {
  Json::StreamWriterBuilder writer;
  writer["indentation"] = "";
  writer["emitUTF8"] = true;
  return Json::writeString(writer, value);
}

template <typename Texts>
Json::Value json_list(const Texts& texts) {
  Json::Value list = Json::arrayValue;
  for (const std::string& text : texts) list.append(text);
  return list;
}

}  // namespace omos
