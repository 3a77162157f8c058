#include "verify/perplexity.h"

#include "base/encoding.h"
#include "base/error.h"
#include "base/json/json.h"
#include "cli/command.h"
#include "cli/option_flags.h"
#include "cli/terminal.h"

namespace telquel::cli {
namespace {

using verify::Scores;

double quantile(const std::vector<float>& ascending, double share) {
  return ascending[static_cast<size_t>(std::ceil(share * static_cast<double>(ascending.size() - 1)))];
}

std::string to_json(const Scores& scores) {
  const auto perplexity = [](const verify::Mean& loss) { return std::exp(loss.value()); };
  Json report = Json::object({{"version", 1},
                              {"tokens", scores.loss.count()},
                              {"windows", scores.windows},
                              {"window", scores.window},
                              {"stride", scores.stride},
                              {"perplexity", perplexity(scores.loss)},
                              {"standard_error", perplexity(scores.loss) * scores.loss.error()},
                              {"baseline", nullptr}});
  if (!scores.kls.empty()) {
    report.set(
        "baseline",
        Json::object({{"perplexity", perplexity(scores.baseline_loss)},
                      {"ratio", perplexity(scores.added_loss)},
                      {"ratio_standard_error", perplexity(scores.added_loss) * scores.added_loss.error()},
                      {"mean_kl", scores.kl.value()},
                      {"median_kl", quantile(scores.kls, 0.5)},
                      {"p99_kl", quantile(scores.kls, 0.99)},
                      {"worst_kl", scores.kls.back()},
                      {"top1_agreement", scores.agreement.value()}}));
  }
  return report.dump(Json::kIndented) + "\n";
}

std::string to_text(const Scores& scores) {
  const auto perplexity = [](const verify::Mean& loss) {
    return fmt::format("{:.4f} ± {:.4f}", std::exp(loss.value()), std::exp(loss.value()) * loss.error());
  };
  std::string text =
      fmt::format("Tokens           {}, in {} {} of up to {} with a stride of {}\nPerplexity       {}\n",
                  scores.loss.count(), scores.windows, scores.windows == 1 ? "window" : "windows",
                  scores.window, scores.stride, perplexity(scores.loss));
  if (scores.kls.empty()) return text;
  const double ratio = std::exp(scores.added_loss.value());
  text += fmt::format("Baseline's       {}\nChange           {:+.3f}% ± {:.3f}%\n",
                      perplexity(scores.baseline_loss), 100 * (ratio - 1),
                      100 * ratio * scores.added_loss.error());
  text += fmt::format(
      "KL divergence    {:.2e} ± {:.1e} nats; median {:.2e}, 99th percentile {:.2e}, most {:.2e}\n",
      scores.kl.value(), scores.kl.error(), quantile(scores.kls, 0.5), quantile(scores.kls, 0.99),
      scores.kls.back());
  return text + fmt::format("Top-1 agreement  {:.2f}% ± {:.2f}%\n", 100 * scores.agreement.value(),
                            100 * scores.agreement.error());
}

class Perplexity final : public Command {
 public:
  void declare(Flags& flags) override {
    declare_model(flags, model_.name);
    flags.text("-f,--file", "FILE", file_, "The text to score; - is standard input");
    flags.text("--baseline", "MODEL", baseline_,
               "Also measure against this one, such as the unquantised model");
    flags.value("--baseline-precision", "auto|f32|int8", "Default: as --precision",
                [this](const std::string& name) {
                  baseline_precision_ = parse_precision("--baseline-precision", name);
                });
    flags.integer("-c,--context", windows_.length, 2, INT32_MAX,
                  "Tokens in a window (2048, or the model's context)");
    flags.integer("--stride", windows_.stride, 1, INT32_MAX,
                  "From one window to the next. Default: no overlap");
    flags.integer("--windows", windows_.most, 1, INT32_MAX, "Stop after this many");
    flags.flag("--json", json_, "Print JSON");
    declare_model_options(flags, model_.options);
    flags.examples(R"(  telquel perplexity openai-community/gpt2 --file wiki.test.raw --stride 512
  telquel perplexity ./my-model-awq --file wiki.test.raw --baseline ./my-model --windows 20)");
  }

  int run() override {
    require_model(model_.name);
    if (file_.empty()) throw UsageError("give the text with --file");
    if (baseline_precision_ && !baseline_) throw UsageError("--baseline-precision needs --baseline");
    const std::string origin = file_ == "-" ? "standard input" : file_;
    const std::string text = decode_text(read_file(file_ == "-" ? "/dev/stdin" : file_), origin);
    const Scores scores =
        verify::score_text(model_, baseline(), text, origin, windows_, token_progress("scoring"));
    if (text.find("\r\n") != std::string::npos) {
      report_warning(fmt::format(
          "{} has CRLF line ends, which count as text; convert them to LF to compare with published figures",
          origin));
    }
    print_to(stdout, json_ ? to_json(scores) : to_text(scores));
    return 0;
  }

 private:
  // Flags that change a model's results, such as --set, apply to the model under test and not to the
  // baseline.
  std::optional<verify::NamedModel> baseline() const {
    if (!baseline_) return std::nullopt;
    require_model(*baseline_);
    ModelOptions options = model_.options;
    options.precision = baseline_precision_.value_or(options.precision);
    options.fp8_activations = options.published_rounding = false;
    options.kv_cache = "auto";
    options.overrides.clear();
    options.architecture.clear();
    return verify::NamedModel{*baseline_, std::move(options)};
  }

  verify::NamedModel model_;
  std::optional<std::string> baseline_;
  std::optional<Precision> baseline_precision_;
  std::string file_;
  verify::Windows windows_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_perplexity() { return std::make_unique<Perplexity>(); }

}  // namespace telquel::cli
