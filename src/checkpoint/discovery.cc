#include "checkpoint/discovery.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "base/error.h"
#include "checkpoint/gguf/parts.h"
#include "formats/safetensors.h"
#include "formats/shard_names.h"

namespace telquel {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kNanoGptFile = "ckpt.pt";  // this file holds its own config

// A broken link or a FIFO counts as present, so that it causes an error later. Otherwise other weights, or
// another folder's files, would silently be used instead.
bool is_present(const Path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored)) && !is_folder(path);
}

Path first_present(const Path& folder, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (Path path = folder / name; is_present(path)) return path;
  }
  return {};
}

// Returns false if `path` is a shard index and none of its shards exist. A download that skipped the weights
// of one layout usually still has their index.
bool has_any_weights(const Path& path) {
  return path.extension() != ".json" || std::ranges::any_of(read_shard_index(path), [&](const auto& shard) {
           return is_present(path.parent_path() / shard.first);
         });
}

// The sort key for finding the latest checkpoint: the last number in the folder's name, then its modification
// time, then the name. The number is compared as text, as it may have any number of digits.
auto rank(const Path& folder) {
  const std::string name = folder.filename().string();
  const size_t end = name.find_last_of(kDigits) + 1;
  std::string number = name.substr(0, end);
  number.erase(0, number.find_last_not_of(kDigits) + 1);
  number.erase(0, number.find_first_not_of('0'));
  std::error_code ignored;
  return std::tuple(end > 0, number.size(), number, fs::last_write_time(folder, ignored), name);
}

std::optional<Path> find_trained(const Path& parent) {
  if (is_checkpoint(parent / "final")) return parent / "final";
  std::vector<Path> children = child_folders(parent);
  std::erase_if(children,
                [](const Path& child) { return child.filename() == "initial" || !is_checkpoint(child); });
  if (children.empty()) return std::nullopt;
  return std::ranges::max(children, {}, rank);
}

}  // namespace

// A folder may hold two sets of weights, so they are found by their exact names.
Path find_weights(const Path& folder) {
  Path usual = first_present(folder, {"model.safetensors", "model.safetensors.index.json"});
  Path consolidated =
      first_present(folder, {"consolidated.safetensors", "consolidated.safetensors.index.json"});
  Path pickled = first_present(
      folder, {"pytorch_model.bin", "pytorch_model.bin.index.json", "model.pt", "model.pth", kNanoGptFile});
  if (usual.empty() && consolidated.empty() && pickled.empty()) {
    if (Path shard = find_unindexed_shards(folder); !shard.empty()) return shard;
    const std::vector<Path> models = gguf::find_models(folder);
    return models.size() == 1 ? models[0] : Path();
  }
  if (consolidated.empty())
    return pickled.empty() || (!usual.empty() && has_any_weights(usual)) ? usual : pickled;
  return !usual.empty() && is_present(folder / "config.json") && has_any_weights(usual) ? usual
                                                                                        : consolidated;
}

bool is_checkpoint(const Path& folder) {
  if (is_present(folder / kNanoGptFile)) return true;
  return !first_present(folder, {"config.json", "params.json"}).empty() && !find_weights(folder).empty();
}

std::optional<Path> find_checkpoint(const Path& root, const Reporter& reporter) {
  if (is_checkpoint(root)) return root;
  const std::array parents = {root, root / "checkpoints"};
  for (const Path& parent : parents) {
    if (std::optional<Path> trained = find_trained(parent)) return trained;
  }
  for (const Path& parent : parents) {
    if (!is_checkpoint(parent / "initial")) continue;
    log_warning(reporter, "using initial/; this is an untrained model");
    return parent / "initial";
  }
  return std::nullopt;
}

std::vector<Path> child_folders(const Path& folder) {
  std::vector<Path> children;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (is_folder(entry->path())) children.push_back(entry->path());
  }
  std::ranges::sort(children);
  return children;
}

bool holds_tokenizer(const Path& folder) {
  const auto has = [&](const char* name) { return is_present(folder / name); };
  const auto whole = {"tekken.json", "tokenizer.json", "tokenizer.model", "spiece.model", "meta.pkl"};
  return std::ranges::any_of(whole, has) || (has("vocab.json") && has("merges.txt"));
}

}  // namespace telquel
