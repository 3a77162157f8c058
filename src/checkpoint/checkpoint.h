#pragma once

#include <functional>
#include <map>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <vector>

#include "base/os/memory.h"
#include "checkpoint/adapter.h"
#include "checkpoint/config.h"
#include "checkpoint/quantization.h"
#include "checkpoint/remote_weights.h"
#include "telquel/types.h"
#include "tensor/tensor.h"

namespace telquel {

// How the weights differ from transformers', where they cannot be put back without a copy. The model allows
// for each of these instead.
struct Conversion {
  // The rows of q_proj and k_proj are reordered, so that RoPE rotates pairs of adjacent dimensions.
  bool interleaved_rope = false;
  // A norm that multiplies by 1 + weight has that sum stored.
  bool norms_include_one = false;
  // In the gated delta rule, value head i belongs to key head i % key_heads, instead of each key head serving
  // consecutive value heads.
  bool tiled_value_heads = false;
};

// A model's memory-mapped files: its config, and one index of the tensors in all shards. Opening it reads
// only the headers. Each tensor is either taken by the model, skipped by it, or unexpected (see
// left_overs.h).
class Checkpoint {
 public:
  enum class Use { kUnexpected, kTaken, kSkipped };
  struct Entry {
    Tensor tensor;  // tensor.name is the name in the file, which rename() does not change
    Use use = Use::kUnexpected;
    // If set, tensor.bytes is empty until take() calls this: see TorchFile::Weight.
    std::function<std::span<const std::byte>()> fetch;
  };
  using Override = std::pair<std::string, std::string>;
  using Renamer = std::function<std::string(std::string_view name)>;
  using Entries = std::map<std::string, Entry, std::less<>>;

  // `path` is a folder, a safetensors, PyTorch, GGUF or NANO file, or a shard index.
  // The overrides, each a dotted key and a value, apply to both config() and generation_config().
  static Checkpoint open(const Path& path, const Reporter& reporter, std::span<const Override> overrides = {},
                         const RemoteWeights& remote = {});
  // Reads only the config files, for a folder whose weights have not been downloaded yet.
  static Checkpoint open_configs(const Path& folder, std::span<const Override> overrides);

  const Path& path() const { return path_; }  // of a split GGUF file, the first part
  // Empty for GGUF and NANO files. They are self-contained, and the files beside them may belong to any
  // model.
  const Path& folder() const { return folder_; }
  const Config& config() const { return config_; }
  const Config& generation_config() const { return generation_config_; }
  std::string model_type() const;  // empty if the config names none
  const Quantization& quantization() const { return quantization_; }
  // The LoRA adapter, if there is one. Its tensors are included in entries().
  const std::optional<Adapter>& adapter() const { return adapter_; }
  // Whether the weights are in Mistral's own layout (consolidated.safetensors).
  bool is_consolidated() const;
  // A GGUF file's config and tensors are presented under transformers' names: see gguf/families.cc.
  bool is_gguf() const { return gguf_name_ != nullptr; }
  const Conversion& conversion() const { return conversion_; }
  // Whether this is nanoGPT's ckpt.pt, which holds its own config and no tokenizer.
  bool is_nanogpt() const { return is_nanogpt_; }
  const Entries& entries() const { return entries_; }
  std::span<const Mapping> files() const { return files_; }
  // The weights file, or every numbered shard, of a checkpoint that has no shard index.
  const std::vector<Path>& unindexed_files() const { return unindexed_files_; }

  // Returns the keys of the --set overrides that no code has read, and that therefore had no effect.
  std::vector<std::string> unread_overrides() const;

  // Renames every tensor to the name that the model code uses. If `new_name` returns "", the tensor is
  // skipped.
  void rename(const Renamer& new_name);

  // Turns on the operating system's read-ahead for the mapped files. It starts off, because building the
  // compute graph reads only a few bytes at each of up to a hundred thousand offsets.
  void prepare_to_stream() const;

  std::ranges::subrange<Entries::const_iterator> starting_with(std::string_view prefix) const;
  const Tensor* find(std::string_view name) const;
  const Tensor& take(std::string_view name);
  const Tensor& take(std::string_view name, const Shape& shape);
  void skip(std::string_view name);

  // Records a doubt: a message that gives a reason to expect wrong results, and says how to fix it. A model
  // with any doubt runs only with --force.
  void doubt(std::string problem);
  const std::vector<std::string>& doubts() const { return doubts_; }

 private:
  void add(Entry entry, const Path& file);
  void add(std::vector<Tensor> tensors, const Path& file);
  void add_file(std::span<const std::byte> bytes, const Path& file);
  void drop_wrapper_names();
  std::span<const std::byte> map(const Path& file, const RemoteWeights& remote = {});
  void open_shards(const Path& index, const RemoteWeights& remote);
  void open_weights(const RemoteWeights& remote, std::vector<Override>& overrides);
  void open_gguf(const RemoteWeights& remote, std::vector<Override>& overrides);
  void open_adapter(const Reporter& reporter);
  void read_config_files(const Reporter& reporter);
  void read_configs(const Reporter& reporter, std::span<const Override> overrides);
  void read_scheme(std::span<const Override> overrides);

  Path path_;
  Path folder_;
  Config config_;
  Config generation_config_;
  std::vector<Override> saved_settings_;  // the config that was saved inside a PyTorch file
  bool is_nanogpt_ = false;
  Renamer gguf_name_;  // gives the name that a model's tensor has in the file, for error messages
  Conversion conversion_;
  Quantization quantization_;
  std::optional<Adapter> adapter_;
  std::vector<std::string> doubts_;
  std::vector<Mapping> files_;
  std::vector<Path> unindexed_files_;
  Entries entries_;
};

}  // namespace telquel
