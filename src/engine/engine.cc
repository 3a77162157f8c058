#include "engine/engine.h"

#include <algorithm>

#include "base/error.h"
#include "base/stopwatch.h"

namespace telquel {
namespace {

std::unique_ptr<Tokenizer> tokenizer_for(const Checkpoint& checkpoint, const ModelOptions& options) {
  if (!options.tokenizer.empty()) return open_tokenizer(options.tokenizer, options.reporter);
  return checkpoint.folder().empty() ? nullptr : load_tokenizer(checkpoint.folder(), options.reporter);
}

// Chat models often end a turn with the tokenizer's token, and keep a config that names another.
std::vector<TokenId> find_eos(const Checkpoint& checkpoint, const Tokenizer* tokenizer) {
  constexpr std::string_view kKey = "eos_token_id";
  const Config& config =
      checkpoint.generation_config().has(kKey) ? checkpoint.generation_config() : checkpoint.config();
  std::vector<TokenId> ids;
  for (const int64_t id : config.integers(kKey)) {
    if (id >= 0 && id <= INT32_MAX) ids.push_back(static_cast<TokenId>(id));
  }
  const std::optional<TokenId> own = tokenizer != nullptr ? tokenizer->eos() : std::nullopt;
  if (own && !config.is_override(kKey)) ids.push_back(*own);
  return ids;
}

// Vocabularies are often padded to a round size with rows that stand for no text.
std::vector<TokenId> padding_ids(const ModelTraits& model, const Checkpoint& checkpoint) {
  const int64_t known = checkpoint.config().integer("unpadded_vocab_size", model.vocabulary);
  std::vector<TokenId> ids;
  for (TokenId id = 0; id < model.vocabulary; ++id) {
    const bool has_text = model.tokenizer != nullptr ? model.tokenizer->contains(id) : id < known;
    if (!has_text && std::ranges::count(model.eos, id) == 0) ids.push_back(id);
  }
  return ids;
}

StepReport report_step(const Slice& slice, const Program& program, std::span<const double> node_seconds) {
  StepReport report{slice.first_position, slice.rows, std::vector<StepReport::Layer>(program.layers())};
  for (size_t i = 0; i < program.nodes.size(); ++i) {
    const Node& node = program.nodes[i];
    if (node.layer < 0) continue;
    report.layers[node.layer].seconds += node_seconds[i];
    if (std::holds_alternative<Attend>(node.op))
      report.layers[node.layer].attention_seconds += node_seconds[i];
  }
  return report;
}

}  // namespace

std::unique_ptr<Tokenizer> open_tokenizer(std::string_view name, const Reporter& reporter) {
  const ModelLocation location =
      locate_model(name, Need::kTokenizer, HubSettings::from_environment(), reporter);
  const bool is_weights =
      location.path.string().ends_with(".safetensors") || location.path.string().ends_with(".index.json");
  const Path path = is_weights ? std::filesystem::absolute(location.path).parent_path() : location.path;
  std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(path, reporter);
  if (!tokenizer)
    fail(ErrorCode::kNotFound,
         "{} has no tokenizer: no tekken.json, tokenizer.json, or vocab.json with merges.txt", name);
  return tokenizer;
}

Engine::Engine(std::string_view name, const ModelOptions& options)
    : runtime_(name, options),
      tokenizer_(tokenizer_for(runtime_.checkpoint(), options)),
      traits_{tokenizer_.get(), find_eos(runtime_.checkpoint(), tokenizer_.get()), runtime_.limits().context,
              runtime_.program().vocabulary()},
      sampler_(padding_ids(traits_, runtime_.checkpoint())) {
  resolve_sampling({}, runtime_.checkpoint().generation_config());  // a bad default is an error of the model
  runtime_.warn_of_unused_overrides();
  runtime_.load();
  scheduler_ = std::make_unique<Scheduler>(runtime_.pages(), runtime_.limits(), options.parallel);
}

std::shared_ptr<Request> Engine::submit(std::span<const TokenId> prompt, GenerateOptions options) {
  std::unique_lock lock(mutex_);
  const Sampling sampling = resolve_sampling(options.sampling, runtime_.checkpoint().generation_config());
  const bool reuse = options.reuse_prefix && !options.on_tap;  // taps are wanted from the first position
  auto request = std::make_unique<Request>(prompt, std::move(options), sampling, traits_);
  scheduler_->add(*request, reuse);
  lock.unlock();
  return {request.release(), [this](Request* dropped) { discard(std::unique_ptr<Request>(dropped)); }};
}

std::optional<Token> Engine::next(Request& request) {
  while (true) {
    const std::lock_guard lock(mutex_);
    if (request.has_output() || request.finished()) return request.take_output();
    step();
  }
}

void Engine::discard(std::unique_ptr<Request> request) {
  const std::lock_guard lock(mutex_);
  scheduler_->remove(*request);
}

// Whatever the action throws ends that request alone.
template <class Action>
void Engine::attend_to(Sequence& sequence, const Action& action) {
  auto& request = static_cast<Request&>(sequence);
  try {
    action(request);
  } catch (...) {
    request.abort(std::current_exception());
  }
  if (request.finished()) scheduler_->remove(request);
}

void Engine::step() {
  const std::vector<Slice>& slices = scheduler_->plan(batch_);
  runtime_.executable().run(batch_);
  for (const Slice& slice : slices) {
    attend_to(*slice.sequence, [&](Request& request) { deliver(slice, request); });
  }
  for (size_t i = scheduler_->queue().size(); i-- > 0;) {
    attend_to(*scheduler_->queue()[i], [](Request& request) { request.poll_cancellation(); });
  }
}

void Engine::deliver(const Slice& slice, Request& request) {
  const Program& program = runtime_.program();
  const Executable& results = runtime_.executable();
  if (request.on_step()) request.on_step()(report_step(slice, program, results.node_seconds()));
  const int64_t end = slice.first_position + slice.rows;
  for (const ValueId tap : runtime_.taps()) {
    for (int64_t position = request.tapped; position < end; ++position) {
      request.accept_tap(program.values[tap].name, position,
                         results.read(tap, slice.first_row + position - slice.first_position));
    }
  }
  request.tapped = std::max(request.tapped, end);

  const Stopwatch clock;
  for (int64_t i = 0; i < slice.outputs; ++i)
    request.accept_logits(results.read(program.logits, slice.first_output + i), sampler_);
  sampling_seconds_ += clock.seconds();
}

}  // namespace telquel
