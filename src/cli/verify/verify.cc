#include "verify/verify.h"

#include "cli/ids.h"
#include "cli/option_flags.h"
#include "cli/terminal.h"
#include "cli/verify/comparing.h"

namespace telquel::cli {
namespace {

class Verify final : public Comparing {
 public:
  void declare(Flags& flags) override {
    declare_model(flags, model_);
    flags.text("--against", "FILE", against_, "A trace or an oracle file. Default: the reference back end");
    flags.flag("--isolate", isolate_, "Feed each op the reference's inputs, so that errors do not pile up");
    declare_arithmetic(flags, "--reference-precision", arithmetic_, "Instead of what the file says or shows");
    flags.flag("--same-weights", same_weights_, "The reference ran this GGUF file, not the original weights");
    declare_report(flags);
    flags.section("Without --against");
    flags.text("-p,--prompt", "TEXT", prompt_, "Default: a short text");
    flags.text("--ids", "A,B,C", ids_, "Token ids instead of text");
    declare_model_options(flags, options_);
    flags.integer("--layers", options_.layers, 1, INT32_MAX,
                  "Run only this many layers, then the final norm and head");
    flags.examples(R"(  telquel verify openai-community/gpt2
  python -m telquel.reference ./my-model --prompt "Once upon a time" --out theirs.safetensors
  telquel verify ./my-model --against theirs.safetensors --precision f32 --isolate --html report.html
  telquel verify my-model-Q4_K_M.gguf --against theirs.safetensors

Exit status: 0 for a match, 1 for a mismatch, 2 for trouble.)");
  }

 private:
  verify::Comparison compare() override {
    require_model(model_);
    const verify::VerifyOptions how{isolate_, token_progress("verifying"), same_weights_};
    if (against_) {
      if (prompt_ || ids_) throw UsageError("--against gives the tokens; leave out --prompt and --ids");
      return verify::verify_against(model_, options_, open(*against_, arithmetic_), how);
    }
    if (arithmetic_) throw UsageError("--reference-precision needs --against");
    if (same_weights_) throw UsageError("--same-weights needs --against");
    if (prompt_ && ids_) throw UsageError("give --prompt or --ids, not both");
    std::vector<TokenId> ids = parse_ids(ids_.value_or(""));
    if (ids_ && ids.empty()) throw UsageError("--ids needs at least one id");
    return verify::verify_back_end(model_, options_, std::move(ids), prompt_, how);
  }

  std::string model_;
  ModelOptions options_;
  std::optional<std::string> against_;
  std::optional<std::string> prompt_;
  std::optional<std::string> ids_;
  std::optional<verify::Arithmetic> arithmetic_;
  bool isolate_ = false;
  bool same_weights_ = false;
};

}  // namespace

std::unique_ptr<Command> make_verify() { return std::make_unique<Verify>(); }

}  // namespace telquel::cli
