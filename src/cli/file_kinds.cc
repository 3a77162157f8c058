#include "cli/file_kinds.h"

#include "base/glob.h"
#include "base/numbers.h"
#include "base/os/memory.h"
#include "base/os/places.h"
#include "checkpoint/nano.h"
#include "formats/torch/torch_file.h"
#include "verify/trace.h"

namespace telquel::cli {

bool has_model_name(const Path& path) {
  constexpr std::string_view kNames =
      "config.json|*_config.json|params.json|architecture.json|*.index.json|model.safetensors|"
      "model-#-of-#.safetensors|consolidated.safetensors|adapter_model.*|pytorch_model.bin|model.pt|model."
      "pth|"
      "ckpt.pt|tokenizer.json|tokenizer.model|spiece.model|tekken.json|vocab.json|merges.txt|meta.pkl|"
      "added_tokens.json|special_tokens_map.json|chat_template.jinja|chat_template.json|CHAT_SYSTEM_PROMPT."
      "txt";
  return matches_glob(kNames, path.filename().string());
}

std::string hub_cache_part(const Path& path) {
  bool in_repository = false;
  for (const Path& part : path) {
    if (in_repository && matches_glob("blobs|snapshots|refs|trees", part.string())) return part.string();
    in_repository = part.string().starts_with("models--");
  }
  return {};
}

FileKind kind_of(const Path& path) {
  constexpr size_t kHead = 256;
  if (!is_file(path)) return FileKind::kNone;
  const Mapping file = Mapping::of_file(path);
  const std::string_view bytes(reinterpret_cast<const char*>(file.data()), file.size());
  if (bytes.empty()) return FileKind::kEmpty;
  if (bytes.size() > 8 && bytes[8] == '{' && load_unaligned<uint64_t>(file.data()) < bytes.size()) {
    const std::string_view header = bytes.substr(8, load_unaligned<uint64_t>(file.data()));
    return header.find(verify::kTraceFormat) != header.npos ? FileKind::kOutput : FileKind::kWeights;
  }
  const Path target = resolve(path);
  if (bytes.starts_with("{\"prompt_ids") || bytes.starts_with("<!doctype") ||
      bytes.starts_with("\x93NUMPY") || (bytes.starts_with("PK") && target.extension() == ".npz") ||
      bytes.substr(0, kHead).find("\"telquel-chat\"") != bytes.npos) {
    return FileKind::kOutput;
  }
  const std::span<const std::byte> whole = std::as_bytes(std::span(bytes));
  // The last test recognises a safetensors file that was cut off inside its header.
  if (bytes.size() > 8 && (looks_like_nano(whole) || looks_like_torch(whole, target) ||
                           bytes.starts_with("GGUF") || bytes.substr(4).starts_with({"\0\0\0\0{\"", 6}))) {
    return FileKind::kWeights;
  }
  // `telquel pipe` writes logits.bin as raw floats, so only its name identifies it.
  return target.filename() == "logits.bin" ? FileKind::kOutput : FileKind::kOther;
}

}  // namespace telquel::cli
