#include "cli/migrating/rewrite/search.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/os/optional_file.h"
#include "base/os/places.h"
#include "chat/formats/python_constants.h"
#include "checkpoint/discovery.h"
#include "cli/migrating/rewrite/reports.h"
#include "cli/terminal.h"
#include "engine/find_tokenizer.h"
#include "hub/names.h"
#include "runtime/fetch_model.h"

namespace telquel::cli {
namespace {

bool is_architecture_script(const Path& path) {
  if (!is_file(path)) return false;
  const std::string source = read_file(path);
  return std::ranges::all_of(
      std::array{"class Fast60MConfig", "def create_model_classes", "def load_model_bundle"},
      [&](const char* part) { return source.find(part) != std::string::npos; });
}

std::vector<Path> model_roots(const std::string& model, const std::optional<Path>& script) {
  std::vector<Path> bases = {resolve("."), program_folder()};
  if (script) bases.push_back(script->parent_path());
  std::vector<Path> roots;
  for (const Path& base : bases) {
    const Path given = base / expand_home(model);
    // A symbolic link to a weights file is not resolved, because the config lies beside the link.
    const Path root = is_file(given) ? resolve(given.parent_path()) / given.filename() : resolve(given);
    if (std::ranges::count(roots, root) == 0) roots.push_back(root);
  }
  return roots;
}

}  // namespace

std::optional<Path> find_architecture_script(const std::optional<std::string>& given) {
  if (given) {
    Path path = resolve(expand_home(*given));
    if (!is_provided(path))
      fail(ErrorCode::kNotFound, "the architecture script {} does not exist", path.string());
    return path;
  }
  for (const Path& folder : {resolve("."), program_folder()}) {
    for (const char* name : {"bytefalcon_fast60m.py", "bytefalcon.py"}) {
      if (is_architecture_script(folder / name)) return resolve(folder / name);
    }
  }
  return std::nullopt;
}

std::vector<std::string> control_token_names(const std::optional<Path>& script, const Tokenizer& tokenizer,
                                             const ModelOptions& options) {
  constexpr std::string_view kConstant = "CONTROL_TOKENS";
  std::vector<std::string> usual = {"<pad>",  "<bos>",    "<eos>",    "<unk>",        "<instruction>",
                                    "<text>", "<output>", "<record>", "<byte_start>", "<byte_end>"};
  if (!script || read_file(*script).find(kConstant) == std::string::npos) return usual;
  const auto lists = read_python_constants(read_text_file(*script), script->string()).lists;
  if (const auto found = lists.find(kConstant); found != lists.end()) return found->second;

  const std::string problem = fmt::format(
      "{} in {} is not a list of plain strings, and the script is never run", kConstant, script->string());
  for (TokenId id = 0; id < tokenizer.size(); ++id) {
    if (!tokenizer.is_special(id) || std::ranges::count(usual, tokenizer.bytes(id, false)) > 0) continue;
    refuse_unless_forced(options.force, options.reporter, ErrorCode::kUnsupported,
                         fmt::format("{}, so whether to mask {} is not known; write the list out", problem,
                                     quote(tokenizer.bytes(id, false))));
    return usual;
  }
  report_warning(problem + "; masking the usual control tokens, which are all that the tokenizer has");
  return usual;
}

std::vector<Path> project_tokenizer_folders(const Checkpoint& checkpoint) {
  constexpr int kAncestors = 5;
  std::vector<Path> places = own_tokenizer_folders(checkpoint);
  if (places.empty() || checkpoint.is_nanogpt()) return places;
  const auto add = [&](const Path& place) {
    if (std::ranges::count(places, place) == 0) places.push_back(place);
  };
  for (const Path& project : {program_folder(), resolve(".")}) add(project / "artifacts/byte-tokenizer");
  Path ancestor = resolve(checkpoint.folder());
  for (int i = 0; i < kAncestors && ancestor.has_relative_path(); ++i) {
    ancestor = ancestor.parent_path();
    add(ancestor / "artifacts/byte-tokenizer");
    add(ancestor / "byte-tokenizer");
  }
  return places;
}

Path find_model(const std::string& model, bool may_download, const std::optional<Path>& script,
                const ModelOptions& options) {
  const std::vector<Path> roots = model_roots(model, script);
  const auto resolved = [](const Path& root, const Path& found) {
    print_report(fmt::format("Resolved model path from {}", root.string()));
    return found;
  };
  const Reporter warner{
      .log = [](LogLevel, std::string_view text) { print_report(fmt::format("WARNING: {}.", text)); }};
  for (const Path& root : roots) {
    if (const std::optional<Path> found = find_checkpoint(root, warner)) return resolved(root, *found);
    if (is_file(root)) return resolved(root, root);
  }
  for (const Path& root : roots) {
    if (!find_weights(root).empty()) return resolved(root, root);  // weights without a config
  }

  std::string from_hub;
  if (may_download && std::ranges::none_of(roots, is_folder) && hub::parse_model_name(model)) {
    try {
      return resolved(model, fetch_model(model, Need::kEverything, options).path);
    } catch (const Error& error) {
      from_hub = fmt::format("; as a hub name: {}", error.what());
    }
  }
  print_inspected(roots);
  fail(ErrorCode::kNotFound,
       "found no checkpoint for {} in the places above; one has config.json and its weights, such as "
       "model.pt{}",
       quote(model), from_hub);
}

}  // namespace telquel::cli
