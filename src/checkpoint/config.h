#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/json.h"

namespace telquel {

// An object in config.json or a file like it, with typed reads whose errors name the file and the key.
// A key that holds null counts as absent. Copies and children share one document.
class Config {
 public:
  Config();  // empty
  Config(Json object, std::string origin);
  static Config from_file(const Path& path);
  // Empty, for weights that have no config file. Its errors say what to set.
  static Config bare(const Path& weights);
  bool is_bare() const;
  // Without a file, a key's absence does not mean its usual value. Throws if this is bare and lacks `key`.
  void require_if_bare(std::string_view key, std::string_view expected) const;

  // `key` may be a dotted path. `value` is JSON, or else a string.
  void set(std::string_view key, std::string_view value);
  // Fills in a key of the root that is absent, as if the file had held it.
  void supply(std::string_view key, std::string_view value);
  // Marks a key of the root whose stored value cannot be read. Unless it is set or supplied, to read it is an
  // error, because its default may not be that value.
  void mark_unreadable(std::string_view key);
  // Keys given to set() that nothing has read since.
  std::vector<std::string> unread_overrides() const;

  // Whether `key` was given to set(). Debugging keys are honoured only then, never from a file.
  bool is_override(std::string_view key) const;

  // Copies the keys of a nested object into the root, replacing its own. A key that both have stays
  // readable as "outer_" + key.
  void lift(std::string_view key);

  bool has(std::string_view key) const;
  bool is_null(std::string_view key) const;  // present, as null
  bool is_set(std::string_view key) const;  // to something other than false, or an empty text, list or object
  std::vector<std::string> keys() const;
  Config child(std::string_view key) const;  // empty when absent

  // Without a fallback, an absent key is an error.
  int64_t integer(std::string_view key, std::optional<int64_t> fallback = {}) const;
  int64_t size(std::string_view key, std::optional<int64_t> fallback = {}) const;  // 1 to 2^30
  double number(std::string_view key, std::optional<double> fallback = {}) const;
  double positive(std::string_view key, std::optional<double> fallback = {}) const;
  bool flag(std::string_view key, std::optional<bool> fallback = {}) const;
  std::string text(std::string_view key, std::optional<std::string_view> fallback = {}) const;
  // A string as it is, any other value as JSON, and nothing when absent: for keys whose type varies.
  std::string spelling(std::string_view key) const;
  std::string json(std::string_view key) const;  // "null" when absent
  // Empty when absent. A lone value reads as a list of one.
  std::vector<int64_t> integers(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;

  // "path/config.json: rope_scaling.factor", to begin a message with.
  std::string where(std::string_view key) const;
  [[noreturn]] void reject(std::string_view key, std::string_view expected) const;
  // Says that the key's value asks for a computation that telquel lacks.
  std::string not_implemented(std::string_view key) const;

 private:
  struct Document;
  const Json* find(std::string_view key) const;

  std::shared_ptr<Document> document_;
  const Json* object_;
  std::string prefix_;  // of this object's keys, such as "text_config."
};

}  // namespace telquel
