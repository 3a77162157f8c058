#include "chat/formats/deepseek_passages.h"

#include "base/error.h"
#include "chat/formats/deepseek_template.h"
#include "tokenizer/confinement.h"

namespace telquel {
namespace {

[[noreturn]] void fail_without_template(const Path& gguf, std::string_view purpose) {
  fail(ErrorCode::kNotFound,
       "{} has no chat template with the wording for {}; give DeepSeek's repository of this release as "
       "--tokenizer",
       gguf.string(), purpose);
}

}  // namespace

DeepSeekPassages::DeepSeekPassages(const Tokenizer& tokenizer) : file_(file_in(tokenizer.folder())) {
  constexpr int64_t kLargest = int64_t{4} << 20;
  if (const GgufChat* chat = gguf_chat(tokenizer)) {
    file_ = chat->file;
    is_gguf_ = true;
    constants_ = find_deepseek_passages(*chat);
  } else if (has_prompt_file(tokenizer.folder(), file_in({}))) {
    constants_ = read_python_constants(read_text_file(file_, kLargest), file_.string());
  }
}

Path DeepSeekPassages::file_in(const Path& folder) { return folder / "encoding/encoding_dsv4.py"; }

const PythonConstants& DeepSeekPassages::constants(std::string_view purpose) const {
  if (!constants_ && is_gguf_) fail_without_template(file_, purpose);
  if (!constants_) {
    fail(ErrorCode::kNotFound,
         "the wording for {} comes from {}, which is missing; copy it from DeepSeek's repository of this "
         "release",
         purpose, file_.string());
  }
  return *constants_;
}

const std::string& DeepSeekPassages::passage(std::string_view name, std::string_view purpose) const {
  const PythonConstants::Strings& strings = constants(purpose).strings;
  const auto found = strings.find(name);
  if (found == strings.end() && is_gguf_) fail_without_template(file_, purpose);
  if (found == strings.end()) {
    fail(ErrorCode::kUnsupported,
         "{} does not give the wording for {} as a plain string named {}; download it again, or give a "
         "template "
         "with --chat-template",
         file_.string(), purpose, name);
  }
  return found->second;
}

// Returns the prompt text for each level of reasoning effort. Later releases have a table of levels. The
// first releases have only a passage for "max", and no text for "high".
PythonConstants::Strings DeepSeekPassages::efforts() const {
  constexpr std::string_view kPurpose = "a reasoning effort";
  const auto& dicts = constants(kPurpose).dicts;
  if (const auto table = dicts.find("REASONING_EFFORT_PROMPTS"); table != dicts.end()) return table->second;
  return {{"high", ""}, {"max", passage("REASONING_EFFORT_MAX", kPurpose)}};
}

std::vector<std::string> DeepSeekPassages::effort_levels() const {
  std::vector<std::string> levels = {"none"};
  if (!constants_) return levels;
  for (const auto& [name, text] : efforts()) levels.push_back(name);
  return levels;
}

std::string DeepSeekPassages::effort(std::string_view level) const {
  if (level.empty() && constants_) {
    const auto usual = constants_->strings.find("DEFAULT_REASONING_EFFORT");
    if (usual != constants_->strings.end()) level = usual->second;
  }
  if (level.empty()) return {};
  std::string levels;
  for (const auto& [name, text] : efforts()) {
    if (name == level) return text;
    levels += ", " + quote(name);
  }
  fail(ErrorCode::kInvalidArgument, "this model has no reasoning_effort {}; use one of: 'none'{}",
       quote(level), levels);
}

}  // namespace telquel
