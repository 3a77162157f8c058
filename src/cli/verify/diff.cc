#include "cli/terminal.h"
#include "cli/verify/comparing.h"
#include "engine/find_tokenizer.h"
#include "verify/verify.h"

namespace telquel::cli {
namespace {

class Diff final : public Comparing {
 public:
  void declare(Flags& flags) override {
    flags.text("A", "FILE", checked_, "The trace or oracle file to check");
    flags.text("B", "FILE", reference_, "The reference");
    declare_arithmetic(flags, "--precision", arithmetic_, "Of both files, instead of what they say or show");
    flags.number("--tolerance", tolerance_, 0, 1e6, "For every tap; 0 asks for the same numbers");
    flags.text("--tokenizer", "PATH", tokenizer_, "A file, folder or hub name, to show tokens as text");
    declare_report(flags);
    flags.examples(R"(  telquel diff ours.safetensors theirs.safetensors
  telquel diff ours.jsonl theirs.jsonl --tokenizer ./my-model --html report.html

Exit status: 0 for a match, 1 for a mismatch, 2 for trouble.)");
  }

 private:
  verify::Comparison compare() override {
    if (checked_.empty() || reference_.empty()) throw UsageError("give two files to compare");
    const verify::Trace checked = open(checked_, arithmetic_);
    verify::Comparison comparison = verify::diff_traces(checked, open(reference_, arithmetic_), tolerance_);
    if (!tokenizer_.empty()) comparison.tokenizer = open_tokenizer(tokenizer_, terminal_reporter());
    return comparison;
  }

  std::string checked_;
  std::string reference_;
  std::string tokenizer_;
  std::optional<verify::Arithmetic> arithmetic_;
  std::optional<double> tolerance_;
};

}  // namespace

std::unique_ptr<Command> make_diff() { return std::make_unique<Diff>(); }

}  // namespace telquel::cli
