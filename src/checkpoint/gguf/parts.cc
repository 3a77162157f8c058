#include "checkpoint/gguf/parts.h"

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <set>
#include <string>

#include "base/error.h"
#include "base/git_lfs.h"
#include "checkpoint/gguf/file_names.h"
#include "formats/shard_names.h"
#include "formats/tensor_count.h"

namespace telquel::gguf {
namespace {

GgufFile read_part(std::span<const Path> parts, int64_t index, const MapFile& map) {
  const Path& path = parts[index];
  const std::span<const std::byte> bytes = map(path);
  refuse_lfs_pointer({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, path.string());
  GgufFile file = read_gguf(bytes, path);
  // A file that was merged from parts has a split.count of 0.
  const int64_t count = std::max<int64_t>(file.metadata["split.count"].as<int32_t>().value_or(1), 1);
  const int64_t number = file.metadata["split.no"].as<int32_t>().value_or(0);
  if (count != std::ssize(parts) || number != index) {
    fail(ErrorCode::kBadFile,
         "{} holds part {} of {} of a model, which its name does not say; the parts must keep the names that "
         "they were published with, such as MODEL-00001-of-{:05}.gguf",
         path.string(), number + 1, count, count);
  }
  return file;
}

void refuse_other_contents(const GgufFile& file, const Path& path) {
  const auto refuse_if = [&](bool applies, std::string_view contents, std::string_view advice) {
    if (!applies) return;
    fail(ErrorCode::kUnsupported, "{} holds {}, not a language model; {}", path.string(), contents, advice);
  };
  const auto has_tensors = [&](std::string_view prefix) {
    return std::ranges::any_of(file.tensors,
                               [&](const Tensor& each) { return each.name.starts_with(prefix); });
  };
  constexpr std::string_view kGiveTheModel = "give the GGUF file of the model that it belongs to";
  const std::string& type = file.metadata["general.type"].text;
  const std::string& architecture = file.metadata["general.architecture"].text;
  refuse_if(type == "mmproj" || architecture == "clip", "a vision or audio projector (mmproj)",
            kGiveTheModel);
  refuse_if(type == "adapter", "a LoRA adapter", "merge it into its model with llama-export-lora");
  refuse_if(type == "imatrix", "an importance matrix (imatrix)", kGiveTheModel);
  refuse_if(architecture == "controlvector", "a control vector", kGiveTheModel);
  refuse_if(file.tensors.empty(), "only a vocabulary or other metadata", "give a GGUF file with weights");
  refuse_if(file.metadata.contains(architecture + ".nextn_predict_layers") && !has_tensors("blk.0."),
            "only a draft head", kGiveTheModel);
}

}  // namespace

std::vector<Path> find_models(const Path& folder) {
  std::set<Path> models;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (name.ends_with(".gguf") && !is_companion(name) && !is_folder(entry->path()))
      models.insert(shard_set(entry->path())[0]);
  }
  return {models.begin(), models.end()};
}

GgufFile read_parts(std::span<const Path> parts, const MapFile& map) {
  GgufFile whole = read_part(parts, 0, map);
  for (int64_t index = 1; index < std::ssize(parts); ++index) {
    GgufFile part = read_part(parts, index, map);
    std::ranges::move(part.tensors, std::back_inserter(whole.tensors));
    check_tensor_count(whole.tensors.size(), parts[0]);
  }
  const int64_t found = std::ssize(whole.tensors);
  if (const int64_t listed = whole.metadata["split.tensors.count"].as<int64_t>().value_or(found);
      parts.size() > 1 && listed != found) {
    fail(ErrorCode::kBadFile,
         "{}: its parts hold {} tensors, but split.tensors.count is {}; download them again",
         parts[0].string(), found, listed);
  }
  refuse_other_contents(whole, parts[0]);
  return whole;
}

}  // namespace telquel::gguf
