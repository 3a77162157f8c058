#include "base/json/json.h"
#include "base/parse.h"
#include "jinja/json.h"

namespace telquel::jinja {
namespace {

Value from_spelling(const std::string& number) {
  if (number.find_first_of(".e") != std::string::npos) return parse_number<double>(number).value();
  const std::optional<int64_t> whole = parse_number<int64_t>(number);
  return whole ? Value(*whole) : Value::big_int(number);
}

Value from_parsed(const Json& json, Origin origin) {
  using Kind = Json::Kind;
  if (json.kind == Kind::kBoolean) return Value::boolean(json.text == "true");
  if (json.kind == Kind::kNumber) return from_spelling(json.text);
  if (json.is_string()) return Text(json.text, origin);
  if (json.is_array()) {
    Items items;
    for (const Json& item : json.items) items.push_back(from_parsed(item, origin));
    return items;
  }
  if (json.is_object()) {
    Dict dict;
    for (size_t i = 0; i < json.keys.size(); ++i)
      dict.set(Text(json.keys[i], origin), from_parsed(json.items[i], origin));
    return dict;
  }
  return {};
}

}  // namespace

Value from_json(std::string_view json, Origin origin, std::string_view what) {
  return from_parsed(Json::parse(json, what), origin);
}

}  // namespace telquel::jinja
