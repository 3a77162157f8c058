#include <nlohmann/json.hpp>

#include "base/json.h"
#include "text/jinja/json.h"

namespace telquel::jinja {
namespace {

// Receives the events of nlohmann's SAX parser.
class Builder {
 public:
  Builder(Origin origin, std::string_view what) : origin_(origin), what_(what) {}

  Value result() const { return open_[0][0]; }

  bool null() { return add({}); }
  bool boolean(bool flag) { return add(Value::boolean(flag)); }
  bool number_integer(int64_t number) { return add(number); }
  bool number_unsigned(uint64_t number) {
    return std::in_range<int64_t>(number) ? add(static_cast<int64_t>(number))
                                          : add(Value::big_int(std::to_string(number)));
  }
  bool number_float(double number, const std::string& spelling) {
    return spelling.find_first_not_of("-0123456789") == std::string::npos ? add(Value::big_int(spelling))
                                                                          : add(number);
  }
  bool string(const std::string& text) { return add(Text(text, origin_)); }
  bool key(const std::string& text) { return string(text); }
  bool binary(const Json::binary_t&) { return false; }

  bool start_array(size_t) {
    if (open_.size() > kDeepestJson) refuse("{} is nested more than {} levels deep", what_, kDeepestJson);
    open_.emplace_back();
    return true;
  }
  bool start_object(size_t size) { return start_array(size); }
  bool end_array() { return add(close()); }
  bool end_object() {
    const Items items = close();
    Dict dict;
    for (size_t at = 0; at < items.size(); at += 2) dict.set(items[at], items[at + 1]);
    return add(std::move(dict));
  }

  bool parse_error(size_t position, const std::string&, const Json::exception&) {
    refuse("{} is not valid JSON, at byte {}", what_, position);
  }

 private:
  bool add(Value value) {
    open_.back().push_back(std::move(value));
    return true;
  }

  Items close() {
    Items items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  Origin origin_;
  std::string_view what_;
  std::vector<Items> open_{1};  // an object's keys and values alternate
};

}  // namespace

Value from_json(std::string_view json, Origin origin, std::string_view what) {
  Builder builder(origin, what);
  Json::sax_parse(json, &builder);
  return builder.result();
}

}  // namespace telquel::jinja
