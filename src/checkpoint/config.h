#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/cursor.h"

namespace telquel {

// An object in config.json or a file like it, with typed reads whose errors name the file and the key.
// A key that holds null counts as absent. Copies and children share one document.
class Config {
 public:
  Config();  // empty
  Config(Json object, std::string origin);
  static Config from_file(const Path& path);
  // Returns a "bare" config: an empty one, for weights that have no config file. Its errors tell the user
  // which --set to add.
  static Config bare(const Path& weights);
  bool is_bare() const;
  // Throws if the weights have no config file (see bare()) and this config lacks `key`. Without a config
  // file, a missing key does not imply that the model uses the default.
  void require_if_bare(std::string_view key, std::string_view expected) const;

  // Overrides a key, as --set does. `key` may be a dotted path. `value` is parsed as JSON, and taken as a
  // string if that fails.
  void set(std::string_view key, std::string_view value);
  // Sets a top-level key if it is absent. Unlike set(), this does not count as an override.
  void supply(std::string_view key, std::string_view value);
  // Marks a top-level key whose stored value cannot be parsed. Reading the key is then an error, unless set()
  // or supply() gives it a value, because the default might differ from the stored value.
  void mark_unreadable(std::string_view key);
  // Records that `key`, a dotted path, was translated from the key `source` of the file, which error messages
  // then name too.
  void name_source(std::string_view key, std::string_view source);
  // Returns the keys that were given to set() and have not been read since.
  std::vector<std::string> unread_overrides() const;

  // Whether `key` was given to set(). Debugging keys are honoured only then, never from a file.
  bool is_override(std::string_view key) const;

  // Copies the keys of the nested object `key` into the root. If the root already has one of them, it is
  // overwritten, and the old value stays readable with the prefix "outer_".
  void lift(std::string_view key);

  bool has(std::string_view key) const;
  bool is_null(std::string_view key) const;  // the key is present and holds null
  // Whether the key holds something other than false, or an empty string, list or object.
  bool is_set(std::string_view key) const;
  std::vector<std::string> keys() const;     // sorted
  Config child(std::string_view key) const;  // empty when absent

  // Without a fallback, an absent key is an error.
  int64_t integer(std::string_view key, std::optional<int64_t> fallback = {}) const;
  int64_t size(std::string_view key, std::optional<int64_t> fallback = {}) const;  // 1 to 2^30
  double number(std::string_view key, std::optional<double> fallback = {}) const;
  double positive(std::string_view key, std::optional<double> fallback = {}) const;
  bool flag(std::string_view key, std::optional<bool> fallback = {}) const;
  std::string text(std::string_view key, std::optional<std::string_view> fallback = {}) const;
  // Reads a key whose type varies. Returns a string as it is, any other value as JSON, and "" if it is
  // absent.
  std::string spelling(std::string_view key) const;
  std::string json(std::string_view key) const;   // "null" when absent
  const Json& value(std::string_view key) const;  // null when absent; valid until the config is changed
  std::string dump() const;                       // the whole object as JSON; no key counts as read
  // These return an empty list if the key is absent. A single value is read as a list of one.
  std::vector<int64_t> integers(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;

  // The key's location for the start of an error message, such as "path/config.json: rope_scaling.factor".
  std::string where(std::string_view key) const;
  [[noreturn]] void reject(std::string_view key, std::string_view expected) const;
  // Returns a message saying that the key's value asks for a computation that telquel does not implement.
  std::string not_implemented(std::string_view key) const;

 private:
  struct Document;
  JsonCursor object() const;

  std::shared_ptr<Document> document_;
  // The keys that lead from the root to this object. A pointer would dangle once set() has added a key.
  std::vector<std::string> steps_;
};

}  // namespace telquel
