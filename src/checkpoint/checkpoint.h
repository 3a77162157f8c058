#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/memory.h"
#include "checkpoint/config.h"
#include "checkpoint/tensor.h"
#include "telquel/types.h"

namespace telquel {

// A model's files, mapped: its config and one index of tensors over all shards. Opening reads headers
// alone. Each tensor is either taken by the model, skipped by it, or reported as unexpected.
class Checkpoint {
 public:
  enum class Use { kUnexpected, kTaken, kSkipped };
  struct Entry {
    Tensor tensor;  // under its name in the file
    Use use = Use::kUnexpected;
  };
  using Entries = std::map<std::string, Entry, std::less<>>;

  // `path` is a folder, a safetensors file, a shard index or a NANO file.
  static Checkpoint open(const Path& path, const Reporter& reporter);

  const Path& path() const { return path_; }
  const Path& folder() const { return folder_; }
  const Config& config() const { return config_; }
  const Config& generation_config() const { return generation_config_; }
  const Entries& entries() const { return entries_; }

  // Applies to both configs. unread_overrides() are those that neither has had read.
  void override_config(std::string_view key, std::string_view value);
  std::vector<std::string> unread_overrides() const;

  // Gives each tensor the name that the model uses. An empty name skips it.
  void rename(const std::function<std::string(std::string_view name)>& new_name);

  const Tensor* find(std::string_view name) const;
  const Tensor& take(std::string_view name);
  const Tensor& take(std::string_view name, const Shape& shape);
  void skip(std::string_view name);
  void warn_of_unexpected(const Reporter& reporter) const;

 private:
  void add(std::vector<Tensor> tensors, const Path& file);
  std::span<const std::byte> map(const Path& file);
  void open_shards(const Path& index);

  Path path_;
  Path folder_;
  Config config_;
  Config generation_config_;
  std::vector<Mapping> files_;
  Entries entries_;
};

}  // namespace telquel
