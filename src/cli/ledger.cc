#include "cli/ledger.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/os/input_observer.h"
#include "base/os/places.h"
#include "cli/file_kinds.h"

namespace telquel::cli {
namespace {

namespace fs = std::filesystem;

thread_local bool ledger_paused = false;

bool is_same_file(const Path& a, const Path& b) {
  std::error_code unknown;
  return fs::equivalent(a, b, unknown);
}

// Whether the file is inside the folder, or is the target of a link in the folder or in one of its direct
// subfolders. A snapshot in the hub cache consists of such links.
bool belongs_to(const Path& file, const Path& folder) {
  if (std::ranges::mismatch(folder, file).in1 == folder.end()) return true;
  constexpr auto kOptions =
      fs::directory_options::follow_directory_symlink | fs::directory_options::skip_permission_denied;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, kOptions, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry.depth() > 0) entry.disable_recursion_pending();
    if (is_same_file(entry->path(), file)) return true;
  }
  return false;
}

// A file that is going to be written.
struct Destination {
  explicit Destination(const Path& given) : name(given), target(resolve(given)) {
    const NotAnInput only_a_look;
    kind = kind_of(given);
  }

  bool holds_other_data() const { return kind == FileKind::kWeights || kind == FileKind::kOther; }

  [[noreturn]] void refuse(std::string_view reason) const {
    fail(ErrorCode::kInvalidArgument, "{} {}; choose another name", name.string(), reason);
  }

  void check_alone() const {
    if (kind == FileKind::kWeights) refuse("holds tensors that are not a trace");
    if (const std::string part = hub_cache_part(target);
        !part.empty() && (part != "snapshots" || holds_other_data()))
      refuse("is a file of the hub cache");
    if (holds_other_data() && (has_model_name(name) || has_model_name(target)))
      refuse("is a file of a model");
  }

  void check_against_input(const Path& input) const {
    if (kind != FileKind::kNone && is_same_file(name, input))
      refuse(fmt::format("would replace {}, which is an input", input.string()));
  }

  // Refuses to replace a file of the model, or to create one that the model would load. An earlier output of
  // telquel in the model's folder may be replaced, since people often run commands from there.
  void check_against_model(const Path& folder) const {
    if (holds_other_data() && belongs_to(target, folder))
      refuse(fmt::format("is a file of the model in {}", folder.string()));
    const Path parent = target.parent_path();
    const bool is_named_template =
        parent == folder / "additional_chat_templates" && target.extension() == ".jinja";
    if (is_named_template || ((parent == folder || parent == folder / "tokenizer") && has_model_name(target)))
      refuse(fmt::format("would be read as a part of the model in {}", folder.string()));
  }

  Path name;
  Path target;  // `name` with symbolic links resolved
  FileKind kind;
};

class Ledger {
 public:
  void add_input(const Path& path, bool mapped, std::string_view state) {
    const std::lock_guard lock(mutex_);
    if (stable_) check_stable(path, mapped, state);
    for (const Destination& output : outputs_) output.check_against_input(path);
    inputs_.insert(path);
    if (!has_model_name(path)) return;
    const Path folder = resolve(path.has_parent_path() ? path.parent_path() : ".");
    if (models_.contains(folder)) return;
    for (const Destination& output : outputs_) output.check_against_model(folder);
    models_.insert(folder);
  }

  void add_output(const Path& path, bool keep) {
    // Only a regular file can lose data. Writing to a pipe or a device is harmless, and a folder cannot be
    // written at all.
    if (std::error_code unknown; fs::exists(path, unknown) && !is_file(path)) return;
    Destination output(path);
    const std::lock_guard lock(mutex_);
    output.check_alone();
    for (const Path& input : inputs_) output.check_against_input(input);
    for (const Path& folder : models_) output.check_against_model(folder);
    for (const Destination& other : outputs_) {
      if (other.target == output.target || is_same_file(other.name, path))
        output.refuse(fmt::format("would replace {}, which is another output", other.name.string()));
    }
    if (keep) outputs_.push_back(std::move(output));
  }

  void require_stable() {
    const std::lock_guard lock(mutex_);
    stable_ = true;
  }

 private:
  // Throws if the file differs from when it was first read. The hub cache's refs and listings are exempt
  // because a download rewrites them, and so are pipes, which give new bytes at each read.
  void check_stable(const Path& path, bool mapped, std::string_view state) {
    if (const std::string part = hub_cache_part(path); part == "refs" || part == "trees" || !is_file(path))
      return;
    const size_t digest = std::hash<std::string_view>()(state);
    if (digests_.try_emplace({path, mapped}, digest).first->second != digest)
      fail(ErrorCode::kIo, "{} changed while this command was using it; try again", path.string());
  }

  std::mutex mutex_;
  std::set<Path> inputs_{"/dev/stdin", "/proc/self/exe"};
  std::set<Path> models_;  // the folders from which a model's file was read
  std::vector<Destination> outputs_;
  bool stable_ = false;
  std::map<std::pair<Path, bool>, size_t> digests_;
};

Ledger& ledger() {
  static Ledger instance;
  return instance;
}

}  // namespace

void start_ledger() {
  input_observer = [](const Path& path, bool mapped, std::string_view state) {
    if (!ledger_paused) ledger().add_input(path, mapped, state);
  };
}

void claim_output(const Path& path) { ledger().add_output(path, true); }

void check_output(const Path& path) { ledger().add_output(path, false); }

void require_stable_inputs() { ledger().require_stable(); }

NotAnInput::NotAnInput() : was_paused_(std::exchange(ledger_paused, true)) {}

NotAnInput::~NotAnInput() { ledger_paused = was_paused_; }

}  // namespace telquel::cli
