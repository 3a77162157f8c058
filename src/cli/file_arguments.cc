#include "cli/file_arguments.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/process.h"
#include "checkpoint/nano.h"
#include "checkpoint/torch/torch_file.h"
#include "verify/trace.h"

namespace telquel::cli {
namespace {

bool holds_weights(const Path& path) {
  if (!is_file(path)) return false;
  const Mapping file = Mapping::of_file(path);
  const std::string_view bytes(reinterpret_cast<const char*>(file.data()), file.size());
  // An oracle file or a report. Each prefix is too long to be the length of a safetensors header.
  if (bytes.size() <= 8 || bytes.starts_with("{\"prompt_ids") || bytes.starts_with("<!doctype")) return false;
  const std::span<const std::byte> whole = std::as_bytes(std::span(bytes));
  if (looks_like_nano(whole) || looks_like_torch(whole, path) || bytes.starts_with("GGUF")) return true;
  return bytes[8] == '{' &&
         bytes.substr(8, load_unaligned<uint64_t>(file.data())).find(verify::kTraceFormat) == bytes.npos;
}

}  // namespace

void protect_weights(const Path& path) {
  if (!holds_weights(path)) return;
  fail(ErrorCode::kInvalidArgument, "{} holds tensors that are not a trace; choose another name",
       path.string());
}

std::string rereadable(const std::string& path, int64_t limit) {
  if (std::error_code error; path != "/dev/stdin" && !std::filesystem::is_other(path, error)) return path;
  return copy_to_memory(read_file(path, limit));
}

}  // namespace telquel::cli
