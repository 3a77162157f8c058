#include "hub/missing.h"

#include "base/glob.h"
#include "hub/selection.h"

namespace telquel::hub {
namespace {

bool mentions(const Path& file, std::string_view key) {
  return is_file(file) && read_file(file).find(key) != std::string::npos;
}

}  // namespace

bool absence_changes_tokens(std::string_view name, const Path& snapshot) {
  // If there is no vocabulary or no chat template at all, the code that needs one reports an error, so the
  // result cannot change silently.
  if (matches_glob("tokenizer.json|tokenizer_config.json|special_tokens_map.json|added_tokens.json", name))
    return has_vocabulary(list_model_folder(snapshot));
  if (matches_glob("chat_template.jinja|additional_chat_templates/*", name)) {
    return is_file(snapshot / "chat_template.jinja") ||
           mentions(snapshot / "tokenizer_config.json", "\"chat_template\"");
  }
  return false;
}

bool absence_changes_model(std::string_view name, const Path& snapshot) {
  // These files may be the only description of the quantisation, unless config.json has its own.
  if (matches_glob("quantize_config.json|hf_quant_config.json", name)) {
    return !mentions(snapshot / "config.json", "\"quantization_config\"") &&
           !mentions(snapshot / "config.json", "\"compression_config\"");
  }
  return matches_glob("config.json|architecture.json|generation_config.json|adapter_*", name);
}

}  // namespace telquel::hub
