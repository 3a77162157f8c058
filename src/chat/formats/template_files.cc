#include "chat/formats/template_files.h"

#include "base/error.h"
#include "base/json/cursor.h"
#include "base/os/optional_file.h"
#include "base/utf8.h"
#include "tokenizer/confinement.h"
#include "tokenizer/tokenizer_config.h"

namespace telquel {
namespace {

constexpr const char* kTemplateFile = "chat_template.jinja";
constexpr const char* kNamedTemplates = "additional_chat_templates";
constexpr const char* kDefaultTemplateFile = "additional_chat_templates/default.jinja";
constexpr const char* kToolTemplateFile = "additional_chat_templates/tool_use.jinja";
constexpr const char* kProcessorFile = "chat_template.json";
constexpr const char* kSettingsFile = "tokenizer_config.json";

bool has_file(const Path& folder, const char* name) { return !folder.empty() && is_provided(folder / name); }

bool has_template_files(const Path& folder) {
  if (folder.empty()) return false;
  if (has_file(folder, kTemplateFile)) return true;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder / kNamedTemplates, error), end;
       !error && entry != end; entry.increment(error)) {
    if (entry->path().extension() == ".jinja") return true;
  }
  return false;
}

std::optional<TemplateSource> read_own_template(const Path& folder, const char* name) {
  if (!has_prompt_file(folder, name)) return std::nullopt;
  return read_template_file(folder / name);
}

// Reads a "chat_template" setting. It is a string, or named templates as an object or as a list of {"name":
// ..., "template": ...}.
TemplateSources read_setting(const JsonCursor& setting) {
  const std::string file(setting.origin());
  if (setting.value().is_string())
    return {.usual = TemplateSource{setting.text(), "the chat template in " + file},
            .for_tools = std::nullopt};
  if (!setting.value().is_array() && !setting.value().is_object())
    setting.reject("must be a string or a list of named templates");
  TemplateSources sources;
  const auto add = [&](const std::string& name, const JsonCursor& text) {
    if (name != "default" && name != "tool_use") return;
    (name == "default" ? sources.usual : sources.for_tools) =
        TemplateSource{text.text(), fmt::format("the {} chat template in {}", name, file)};
  };
  if (setting.value().is_object()) {
    for (const std::string& name : setting.object().keys) add(name, setting[name]);
  } else {
    for (const JsonCursor& entry : setting.items()) add(entry["name"].text(), entry["template"]);
  }
  return sources;
}

std::optional<TemplateSource> check_gguf_template(const std::optional<std::string>& text, std::string name) {
  if (!text) return std::nullopt;
  if (find_invalid_utf8(*text) != std::string::npos) fail(ErrorCode::kBadFile, "{} is not UTF-8", name);
  if (text->find('{') == std::string::npos) {
    fail(ErrorCode::kUnsupported,
         "{} is only {}, the name of a template that is built into llama.cpp; give one with --chat-template",
         name, quote(*text));
  }
  return TemplateSource{*text, std::move(name)};
}

}  // namespace

TemplateSource read_template_file(const Path& file) {
  constexpr int64_t kLargest = int64_t{16} << 20;
  return {read_text_file(file, kLargest), file.string()};
}

bool has_templates(const Tokenizer& tokenizer) {
  if (const GgufChat* chat = gguf_chat(tokenizer)) return chat->default_template || chat->tool_template;
  const Path& folder = tokenizer.folder();
  if (has_template_files(folder) || has_file(folder, kProcessorFile)) return true;
  return has_file(folder, kSettingsFile) &&
         !read_json_file(folder / kSettingsFile)["chat_template"].is_null();
}

TemplateSources read_templates(const GgufChat& chat) {
  return {check_gguf_template(chat.default_template, "the chat template in " + chat.file),
          check_gguf_template(chat.tool_template, "the tool_use chat template in " + chat.file)};
}

TemplateSources read_templates(const Tokenizer& tokenizer) {
  if (const GgufChat* chat = gguf_chat(tokenizer)) return read_templates(*chat);
  const Path& folder = tokenizer.folder();
  TemplateSources sources;
  if (has_template_files(folder)) {
    sources.usual = read_own_template(folder, kDefaultTemplateFile);
    if (!sources.usual) sources.usual = read_own_template(folder, kTemplateFile);
    sources.for_tools = read_own_template(folder, kToolTemplateFile);
    return sources;
  }
  // has_prompt_file() is stricter about symbolic links than has_tokenizer_file(). tokenizer_config.json has
  // to pass the stricter check only if it holds a template.
  if (has_file(folder, kSettingsFile) && has_tokenizer_file(folder, kSettingsFile)) {
    const Path file = folder / kSettingsFile;
    const Json document = read_json_file(file);
    const JsonCursor setting = JsonCursor::in_file(document, file.native())["chat_template"];
    if (setting && has_prompt_file(folder, kSettingsFile)) return read_setting(setting);
  }
  if (folder.empty() || !has_prompt_file(folder, kProcessorFile)) return sources;
  const Path file = folder / kProcessorFile;
  const Json document = read_json_file(file);
  const JsonCursor setting = JsonCursor::in_file(document, file.native())["chat_template"];
  return setting ? read_setting(setting) : sources;
}

jinja::Dict read_token_variables(const Tokenizer& tokenizer) {
  const Path& folder = tokenizer.folder();
  TokenizerConfig config = folder.empty() ? TokenizerConfig() : read_tokenizer_config(folder);
  if (const GgufChat* chat = gguf_chat(tokenizer))
    config.names.insert(chat->named_tokens.begin(), chat->named_tokens.end());
  jinja::Dict variables;
  for (const auto& [name, id] :
       {std::pair("bos_token", tokenizer.bos()), std::pair("eos_token", tokenizer.eos())}) {
    if (id && !config.names.contains(name)) variables.set(name, jinja::Text(tokenizer.bytes(*id, false)));
  }
  for (const auto& [name, spelling] : config.names) {
    if (spelling) variables.set(name, jinja::Text(*spelling));
  }
  return variables;
}

}  // namespace telquel
