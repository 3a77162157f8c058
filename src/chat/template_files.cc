#include "chat/template_files.h"

#include <nlohmann/json.hpp>

#include "base/optional_file.h"
#include "text/added_tokens.h"
#include "text/component.h"

namespace telquel {
namespace {

constexpr const char* kTemplateFile = "chat_template.jinja";
constexpr const char* kToolTemplateFile = "additional_chat_templates/tool_use.jinja";
constexpr const char* kProcessorFile = "chat_template.json";
constexpr const char* kSettingsFile = "tokenizer_config.json";

bool has_file(const Path& folder, const char* name) { return !folder.empty() && is_provided(folder / name); }

Json read_if_present(const Path& folder, const char* name) {
  return has_file(folder, name) ? read_json_file(folder / name) : Json();
}

// A string, or a list of {"name": ..., "template": ...}.
TemplateSources read_setting(const Component& setting, const Path& file) {
  if (setting.is_text())
    return {.usual = TemplateSource{setting.text(), "the chat template in " + file.string()},
            .for_tools = std::nullopt};
  if (!setting.is_list()) setting.fail_expecting("a string or a list of named templates");
  TemplateSources sources;
  for (const Component& entry : setting.items()) {
    const std::string name = entry["name"].text();
    if (name != "default" && name != "tool_use") continue;
    (name == "default" ? sources.usual : sources.for_tools) = TemplateSource{
        entry["template"].text(), fmt::format("the {} chat template in {}", name, file.string())};
  }
  return sources;
}

void add_tokens(const Component& table, jinja::Dict& variables) {
  for (const std::string& key : table.keys()) {
    if (!key.ends_with("_token") || key.starts_with("add_") || !table[key]) continue;
    variables.set(key, jinja::Text(parse_added_token(table[key], true).content));
  }
}

}  // namespace

TemplateSource read_template_file(const Path& file) {
  constexpr int64_t kLargest = int64_t{16} << 20;
  return {read_text_file(file, kLargest), file.string()};
}

bool holds_templates(const Path& folder) {
  if (has_file(folder, kTemplateFile) || has_file(folder, kProcessorFile)) return true;
  const Json settings = read_if_present(folder, kSettingsFile);
  return settings.contains("chat_template") && !settings["chat_template"].is_null();
}

TemplateSources read_templates(const Path& folder) {
  TemplateSources sources;
  if (has_file(folder, kTemplateFile)) {
    sources.usual = read_template_file(folder / kTemplateFile);
    if (has_file(folder, kToolTemplateFile))
      sources.for_tools = read_template_file(folder / kToolTemplateFile);
    return sources;
  }
  for (const char* name : {kProcessorFile, kSettingsFile}) {
    const Json document = read_if_present(folder, name);
    const Component setting = Component(document, (folder / name).string())["chat_template"];
    if (setting) return read_setting(setting, folder / name);
  }
  return sources;
}

jinja::Dict read_token_variables(const Path& folder, const Tokenizer& tokenizer) {
  const Json document = read_if_present(folder, kSettingsFile);
  const Component settings(document, (folder / kSettingsFile).string());
  jinja::Dict variables;
  for (const auto& [name, id] :
       {std::pair("bos_token", tokenizer.bos()), std::pair("eos_token", tokenizer.eos())}) {
    if (id && !document.contains(name)) variables.set(name, jinja::Text(tokenizer.bytes(*id, false)));
  }
  add_tokens(settings, variables);
  if (!settings["extra_special_tokens"].is_list()) add_tokens(settings["extra_special_tokens"], variables);
  if (!settings["added_tokens_decoder"]) {  // which supersedes the older file
    const Json older = read_if_present(folder, "special_tokens_map.json");
    add_tokens(Component(older, (folder / "special_tokens_map.json").string()), variables);
  }
  return variables;
}

}  // namespace telquel
