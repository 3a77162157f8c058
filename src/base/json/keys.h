#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace telquel {

// The keys of a JSON object, in order. A long list also has an index, so that building an object, or looking
// up each of its keys, takes O(n log n). The index is a tree, because a client could choose keys whose hashes
// collide.
class JsonKeys {
 public:
  JsonKeys() = default;
  JsonKeys(const JsonKeys& other)
      : names_(other.names_), index_(other.index_ ? std::make_unique<Index>(*other.index_) : nullptr) {}
  JsonKeys(JsonKeys&&) = default;
  JsonKeys& operator=(const JsonKeys& other) { return *this = JsonKeys(other); }
  JsonKeys& operator=(JsonKeys&&) = default;

  auto begin() const { return names_.begin(); }
  auto end() const { return names_.end(); }
  size_t size() const { return names_.size(); }
  bool empty() const { return names_.empty(); }
  const std::string& operator[](size_t position) const { return names_[position]; }

  size_t find(std::string_view key) const;  // the key's first position, or size()
  void push_back(std::string_view key);

 private:
  using Index = std::map<std::string, size_t, std::less<>>;

  std::vector<std::string> names_;
  std::unique_ptr<Index> index_;
};

}  // namespace telquel
