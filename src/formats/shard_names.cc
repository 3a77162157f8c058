#include "formats/shard_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/glob.h"
#include "base/parse.h"
#include "formats/safetensors.h"

namespace telquel {

std::vector<Path> shard_set(const Path& shard, const std::function<bool(const Path&)>& exists) {
  constexpr std::string_view kOf = "-of-";
  const std::string stem = shard.stem().string();
  if (!matches_glob("*-#-of-#", stem)) return {shard};
  const size_t of = stem.rfind(kOf);
  const size_t number = stem.rfind('-', of - 1) + 1;
  const std::optional<size_t> count = parse_number<size_t>(stem.substr(of + kOf.size()));
  if (!count || *count == 0 || *count > kMostShards) return {shard};

  const auto numbered = [&](size_t index) {
    return shard.parent_path() / fmt::format("{}{:0{}}{}{}", stem.substr(0, number), index, of - number,
                                             stem.substr(of), shard.extension().string());
  };
  // Most tools number N shards from 1 to N. Some start at 0, and end at either N or N - 1.
  const size_t first = exists(numbered(0)) ? 0 : 1;
  const size_t last = first == 0 && !exists(numbered(*count)) ? *count - 1 : *count;
  std::vector<Path> files;
  for (size_t index = first; index <= last; ++index) files.push_back(numbered(index));
  return files;
}

Path find_unindexed_shards(const Path& folder) {
  std::set<Path> files;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    files.insert(entry->path());
  }
  for (const char* kind : {"model-#-of-#.safetensors|model.safetensors-#-of-#.safetensors",
                           "consolidated-#-of-#.safetensors", "pytorch_model-#-of-#.bin"}) {
    std::vector<Path> set;
    for (const Path& file : files) {
      if (!matches_glob(kind, file.filename().string())) continue;
      if (set.empty()) set = shard_set(file);
      if (std::ranges::count(set, file) > 0) continue;
      fail(ErrorCode::kBadFile, "{} has no index, and shards of two sets: {} and {}; give one as the model",
           folder.string(), quote(set[0].filename().string()), quote(file.filename().string()));
    }
    if (!set.empty()) return set[0];
  }
  return {};
}

}  // namespace telquel
