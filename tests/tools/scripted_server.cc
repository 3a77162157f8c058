// `telquel serve`, with replies from the JSON file that --script names, which is read for each reply:
//
//   [{"when": "text in the prompt", "reply": "text with markers" or [ids], "await": a file,
//     "pause": the milliseconds before each token}, ...]
//
// The first entry that fits is used. The model goes on by itself if none does, or from where the request's
// own constraint forbids the script.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <thread>

#include "base/json/cursor.h"
#include "base/os/file.h"
#include "cli/serve.h"
#include "cli/terminal.h"
#include "server/routes/fields.h"
#include "tokenizer/streaming/text_stream.h"

namespace telquel::testing {
namespace {

class Script final : public Constraint {
 public:
  Script(std::vector<TokenId> ids, Path awaited, int64_t pause, std::unique_ptr<Constraint> own)
      : ids_(std::move(ids)), awaited_(std::move(awaited)), pause_(pause), own_(std::move(own)) {}

  void prepare() override { own_->prepare(); }
  bool is_prepared() const override { return !own_ || own_->is_prepared(); }

  // Until the awaited file exists, it holds up the stepping thread, as a long prompt does.
  void mask(std::span<float> scores) override {
    while (!awaited_.empty() && !is_file(awaited_)) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    std::this_thread::sleep_for(pause_);
    if (own_) own_->mask(scores);
    abandoned_ = abandoned_ || std::isinf(scores[ids_.at(next_)]);
    if (abandoned_) return;
    std::ranges::fill(scores, -INFINITY);
    scores[ids_[next_]] = 0;
  }

  void accept(TokenId id) override {
    if (own_) own_->accept(id);
    ++next_;
  }

  bool complete() const override {
    return (own_ && own_->complete()) || (!abandoned_ && next_ == ids_.size());
  }

 private:
  std::vector<TokenId> ids_;
  Path awaited_;
  std::chrono::milliseconds pause_;
  std::unique_ptr<Constraint> own_;
  size_t next_ = 0;
  bool abandoned_ = false;
};

std::unique_ptr<Constraint> follow(const Path& file, const Tokenizer& tokenizer,
                                   std::span<const TokenId> prompt, std::unique_ptr<Constraint> own) {
  const Json entries = Json::parse(read_file(file), "the script");
  const std::string text = decode(tokenizer, prompt, true);
  for (const JsonCursor& entry : JsonCursor(entries, "the script").items()) {
    if (text.find(entry["when"].text_or("")) == std::string::npos) continue;
    const JsonCursor reply = entry["reply"];
    return std::make_unique<Script>(
        reply.is(Json::Kind::kString) ? tokenizer.encode(reply.text(), {.add_special = false})
                                      : server::read_ids(reply),
        entry["await"].text_or(""), entry["pause"].integer(0, 1000).value_or(0), std::move(own));
  }
  return own;
}

int run(int argc, char** argv) {
  std::string script;
  const auto command = cli::make_serve(
      [&](const Tokenizer& tokenizer, std::span<const TokenId> prompt, std::unique_ptr<Constraint> own) {
        return follow(script, tokenizer, prompt, std::move(own));
      });
  cli::Flags program("A server with scripted replies.", "");
  cli::Flags flags = program.subcommand("serve", "");
  flags.text("--script", "FILE", script, "The replies");
  command->declare(flags);
  return program.parse(argc, argv) ? command->run() : 0;
}

}  // namespace
}  // namespace telquel::testing

int main(int argc, char** argv) {
  try {
    return telquel::testing::run(argc, argv);
  } catch (const std::exception& error) {
    telquel::cli::report_error(error.what());
    return 1;
  }
}
