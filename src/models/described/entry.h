#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/json/cursor.h"
#include "checkpoint/config.h"

namespace telquel::described {

class Entry;

// What a description's expressions can name: `layer`, the config's keys, and the description's defaults.
struct Variables {
  const Config& config;
  const Entry* defaults = nullptr;
  std::optional<int64_t> layer;
  // The defaults that are known for this layer, as JSON. One that is being worked out is empty.
  std::map<std::string, std::string> settled;
  int64_t evaluations = 0;
  size_t bytes_read = 0;  // of the description and the config, counted again for each layer
};

// An object in a description. Its numbers and flags may be Jinja expressions, and its texts Jinja templates.
// Errors name the file and the JSON path. A key that holds or gives null counts as absent.
class Entry {
 public:
  Entry(JsonCursor object, Variables& variables);

  // Each list is of keys with spaces between. Any object may also have a "comment".
  void expect_keys(std::string_view required, std::string_view optional) const;
  // Without evaluating anything, so that what no layer uses is checked too.
  bool is_written(std::string_view key) const;
  std::string written_text(std::string_view key) const;

  Entry child(std::string_view key) const;
  std::vector<Entry> list(std::string_view key) const;  // empty when absent
  std::vector<std::vector<Entry>> lists(std::string_view key) const;

  // Without a fallback, an absent key is an error.
  int64_t integer(std::string_view key, int64_t least, int64_t most,
                  std::optional<int64_t> fallback = {}) const;
  int64_t size(std::string_view key, std::optional<int64_t> fallback = {}) const {
    return integer(key, 1, 1 << 30, fallback);
  }
  std::optional<int64_t> size_if_given(std::string_view key) const;
  double number(std::string_view key, std::optional<double> fallback = {}) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string text(std::string_view key, std::optional<std::string_view> fallback = {}) const;
  std::vector<std::string> texts(std::string_view key) const;  // empty when absent
  // An object of plain values; empty when absent.
  Config settings(std::string_view key, std::string_view known_keys) const;

  // "architecture.json: layers.blocks[1].query (in layer 3)". An empty key is the entry itself.
  std::string where(std::string_view key = "") const;
  [[noreturn]] void reject(std::string_view key, std::string_view expected) const;

  // Whatever Error the action throws is made to say where.
  template <class Action>
  auto blame(std::string_view key, const Action& action) const {
    try {
      return action();
    } catch (const Error& error) {
      if (std::string_view(error.what()).starts_with(std::string(object_.origin()) + ":")) throw;
      fail(error.code(), "{}: {}", where(key), error.what());
    }
  }

 private:
  const Json& written(std::string_view key) const { return object_.value()[key]; }
  std::vector<Entry> entries_of(const JsonCursor& array) const;
  Json evaluate(std::string_view key) const;
  std::string render(std::string_view key, const std::string& source) const;
  void count_reading(size_t bytes) const;
  std::string look_up(std::string_view key, const std::string& name) const;

  JsonCursor object_;
  Variables* variables_;
};

}  // namespace telquel::described
