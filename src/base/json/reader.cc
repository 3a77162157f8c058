#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/git_lfs.h"
#include "base/input_limits.h"
#include "base/json/json.h"

namespace telquel {
namespace {

// Calls visit(offset) for each character of `json` that is not part of a string.
template <class Visit>
void scan_outside_strings(std::string_view json, const Visit& visit) {
  bool in_string = false;
  for (size_t at = 0; at < json.size(); ++at) {
    if (json[at] == '"') {
      in_string = !in_string;
    } else if (!in_string) {
      visit(at);
    } else if (json[at] == '\\') {
      ++at;
    }
  }
}

// Puts quotes around bare NaN and Infinity, which Python's json module writes although JSON lacks them. They
// cannot become null, because a null counts as an absent key and would silently select the default.
std::string quote_non_finite(std::string_view json) {
  std::string quoted;
  size_t copied = 0;
  scan_outside_strings(json, [&](size_t at) {
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (json[at] != word[0] || at < copied || !json.substr(at).starts_with(word)) continue;
      quoted.append(json.substr(copied, at - copied)).append("\"").append(word).append("\"");
      copied = at + word.size();
    }
  });
  quoted.append(json.substr(copied));
  return quoted;
}

// Builds a tree from the events of nlohmann's parser.
class JsonBuilder final : public nlohmann::json_sax<nlohmann::json> {
 public:
  // Returns nothing if `json` is refused. complaint() then says why.
  std::optional<Json> build(std::string_view json) {
    if (count_json_values(json) > kMostJsonValues) {
      complaint_ = fmt::format("has more than {} JSON values", kMostJsonValues);
    } else if (nlohmann::json::sax_parse(json, this)) {
      return std::move(root_);
    }
    return std::nullopt;
  }
  const std::string& complaint() const { return complaint_; }

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_array(size_t /*size*/) override { return open(Json::array()); }
  bool start_object(size_t /*size*/) override { return open(Json::object()); }
  bool end_object() override { return end_array(); }

  // The parser also calls this for an integer that is too large for 64 bits.
  bool number_float(double value, const std::string& spelling) override {
    const bool is_integer = spelling.find_first_not_of("-0123456789") == std::string::npos;
    return add(is_integer ? Json::number(spelling) : Json(value));
  }

  bool key(std::string& name) override {
    key_ = std::move(name);
    return true;
  }

  bool end_array() override {
    open_.pop_back();
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);
    complaint_ = fmt::format("is not valid JSON: {}", reason.substr(0, reason.find("; last read")));
    return false;
  }

 private:
  Json& next_slot() {
    if (open_.empty()) return root_;
    return open_.back()->is_object() ? open_.back()->slot(key_) : open_.back()->items.emplace_back();
  }

  bool add(Json value) {
    next_slot() = std::move(value);
    return true;
  }

  // The depth is limited because copying, writing and destroying a tree are recursive.
  bool open(Json container) {
    open_.push_back(&(next_slot() = std::move(container)));
    if (std::ssize(open_) <= kDeepestJson) return true;
    complaint_ = fmt::format("is nested more than {} levels deep", kDeepestJson);
    return false;
  }

  Json root_;
  std::vector<Json*> open_;  // the unfinished containers; only the last one grows, so none of them moves
  std::string key_;          // the key of the object member being read
  std::string complaint_;
};

Json parse_or_fail(std::string_view json, std::string_view origin, ErrorCode code) {
  JsonBuilder builder;
  std::optional<Json> value = builder.build(json);
  if (!value) fail(code, "{} {}", origin, builder.complaint());
  return std::move(*value);
}

}  // namespace

int64_t count_json_values(std::string_view json) {
  int64_t count = 1;
  scan_outside_strings(json,
                       [&](size_t at) { count += json[at] == ',' || json[at] == '[' || json[at] == '{'; });
  return count;
}

Json Json::parse(std::string_view json, std::string_view origin) {
  return parse_or_fail(json, origin, ErrorCode::kInvalidArgument);
}

std::optional<Json> Json::try_parse(std::string_view json) { return JsonBuilder().build(json); }

Json parse_json_file(std::string_view text, std::string_view origin) {
  refuse_lfs_pointer(text, origin);
  return parse_or_fail(quote_non_finite(text), origin, ErrorCode::kBadFile);
}

Json read_json_file(const Path& path) {
  return parse_json_file(read_text_file(path, kLargestJsonFile), path.string());
}

}  // namespace telquel
