#include "engine/driver.h"

#include <atomic>
#include <semaphore>

#include "support/checkpoints.h"

namespace telquel::testing {
namespace {

using Tokens = std::vector<TokenId>;

constexpr std::chrono::minutes kHang(5);

struct Outcome {
  Tokens tokens;
  std::optional<Update::PromptRead> prompt;
  Update::Finish finish;
};

Outcome await(RequestHandle& job) {
  for (Outcome outcome;;) {
    Update update = job.wait(kHang);
    if (update.empty()) throw std::logic_error("the job hangs");
    if (update.prompt) outcome.prompt = std::move(update.prompt);
    for (const Token& token : update.tokens) outcome.tokens.push_back(token.id);
    if (!update.finish) continue;
    outcome.finish = *update.finish;
    return outcome;
  }
}

bool becomes_idle(const Driver& driver) {
  const auto deadline = std::chrono::steady_clock::now() + kHang;
  while (std::chrono::steady_clock::now() < deadline) {
    if (const EngineCounters now = driver.counters(); now.running + now.waiting == 0) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

// Holds the stepping thread inside one of a request's steps.
struct Gate {
  std::function<void(const StepReport&)> at_step(int step) {
    return [this, step](const StepReport&) {
      if (++steps != step) return;
      reached.release();
      opened.acquire();
    };
  }
  std::atomic<int> steps = 0;
  std::counting_semaphore<> reached{0};
  std::counting_semaphore<> opened{0};
};

// Allows the even tokens, so many times.
class Evens final : public Constraint {
 public:
  Evens(size_t count, Tokens& accepted) : count_(count), accepted_(accepted) {}
  void mask(std::span<float> scores) override {
    for (size_t id = 1; id < scores.size(); id += 2) scores[id] = -INFINITY;
  }
  void accept(TokenId id) override { accepted_.push_back(id); }
  bool complete() const override { return accepted_.size() == count_; }

 private:
  size_t count_;
  Tokens& accepted_;
};

GenerateOptions seeded(int64_t length) {
  return {.max_tokens = length, .sampling = {.temperature = 1, .seed = 3}};
}

class DriverTest : public ::testing::Test {
 protected:
  DriverTest() { write_tiny_model(folder_); }

  Engine& load(const ModelOptions& options) { return engine_.emplace(folder_.path().string(), options); }

  Tokens alone(const Tokens& prompt, int64_t length) const {
    Generation generation = Model(folder_.path().string(), {.threads = 1}).generate(prompt, seeded(length));
    Tokens tokens;
    while (const std::optional<Token> token = generation.next()) tokens.push_back(token->id);
    return tokens;
  }

  TempFolder folder_;
  std::optional<Engine> engine_;
  Gate gate_;
};

TEST_F(DriverTest, NothingWaitsForARunningStep) {
  Driver driver(load({.threads = 1, .parallel = 1}));
  const auto held = driver.submit(random_tokens(9, 1), {.max_tokens = 3, .on_step = gate_.at_step(1)});
  gate_.reached.acquire();
  const auto queued = driver.submit(random_tokens(9, 2), seeded(5));
  const auto cancelled = driver.submit(random_tokens(9, 3), seeded(5));
  cancelled->cancel();
  EXPECT_TRUE(fails_with([&] { driver.submit(Tokens{-1}, {}); }, {"-1", "out of range"}));
  EXPECT_TRUE(fails_with([&] { driver.submit(Tokens{1}, {.sampling = {.logit_bias = {{9999999, 1}}}}); },
                         {"logit_bias", "9999999"}));
  EXPECT_TRUE(fails_with([&] { driver.submit(Tokens{1}, {.logprobs = 101}); }, {"logprobs", "101"}));
  EXPECT_EQ(driver.counters().waiting, 3);
  EXPECT_TRUE(queued->wait({}).empty());
  gate_.opened.release();

  ASSERT_TRUE(becomes_idle(driver));  // though nobody reads
  EXPECT_EQ(await(*queued).tokens, alone(random_tokens(9, 2), 5));
  const Outcome outcome = await(*cancelled);
  EXPECT_EQ(outcome.finish.reason, FinishReason::kCancelled);
  EXPECT_FALSE(outcome.prompt);
  const EngineCounters counters = driver.counters();
  EXPECT_EQ(counters.prompt_tokens, 18);
  EXPECT_EQ(counters.generated_tokens, 8);
  EXPECT_EQ(counters.running + counters.waiting + counters.pages_used, 0);
}

TEST_F(DriverTest, ADroppedJobTakesNoFurtherStepAndARetryResumes) {
  Driver driver(load({.threads = 1, .batch_size = 100}));
  const Tokens prompt = random_tokens(700, 1);
  auto job = driver.submit(prompt, {.on_step = gate_.at_step(3)});
  gate_.reached.acquire();
  job.reset();
  gate_.opened.release();
  ASSERT_TRUE(becomes_idle(driver));
  EXPECT_EQ(gate_.steps, 3);

  const Outcome retry = await(*driver.submit(prompt, seeded(6)));
  EXPECT_EQ(retry.tokens, alone(prompt, 6));
  EXPECT_EQ(retry.prompt.value().cached_tokens, 300);
  EXPECT_EQ(retry.finish.reason, FinishReason::kMaxTokens);
}

TEST_F(DriverTest, AnErrorEndsItsOwnJob) {
  Driver driver(load({.threads = 1}));
  const auto good = driver.submit(Tokens{1}, seeded(30));
  const auto bad =
      driver.submit(Tokens{2}, {.on_logits = [](auto, auto) { throw Error(ErrorCode::kIo, "disk full"); }});
  const std::exception_ptr error = await(*bad).finish.error;
  ASSERT_TRUE(error);
  EXPECT_EQ(await(*good).tokens, alone({1}, 30));
  EXPECT_TRUE(fails_with([&] { std::rethrow_exception(error); }, {"disk full"}));
}

TEST_F(DriverTest, JobsOutliveTheirDriver) {
  std::unique_ptr<RequestHandle> job;
  {
    Driver driver(load({.threads = 1, .batch_size = 1}));
    job = driver.submit(Tokens{1}, {.max_tokens = INT64_MAX});
  }
  const Update update = job->wait({});
  ASSERT_TRUE(update.finish);
  EXPECT_EQ(engine_->counters().generated_tokens, std::ssize(update.tokens));
  EXPECT_EQ(engine_->counters().pages_used, 0);
}

TEST_F(DriverTest, AConstraintSeesTheReplyAndNoDraft) {
  const auto constrained = [&](const SpeculationOptions& speculation) {
    Driver driver(load({.threads = 1, .speculation = speculation}));
    Tokens accepted;
    const Outcome outcome =
        await(*driver.submit(Tokens{1}, seeded(200), std::make_unique<Evens>(80, accepted)));
    EXPECT_EQ(outcome.finish.reason, FinishReason::kEndOfText);
    EXPECT_EQ(accepted, outcome.tokens);
    EXPECT_EQ(std::ranges::count_if(accepted, [](TokenId id) { return id % 2 == 0; }), 80);
    return std::pair(accepted, driver.counters().steps);
  };
  const auto [plain, plain_steps] = constrained({.enabled = false});
  const auto [drafted, drafted_steps] = constrained({.tokens = 4, .draft_model = folder_.path()});
  EXPECT_EQ(drafted, plain);
  EXPECT_LT(drafted_steps, plain_steps);
}

// Allows every token, but each mask has to be prepared, which runs `work`.
class Costly final : public Constraint {
 public:
  explicit Costly(std::function<void()> work) : work_(std::move(work)) {}
  void prepare() override {
    work_();
    is_prepared_ = true;
  }
  bool is_prepared() const override { return is_prepared_; }
  void mask(std::span<float> /*scores*/) override { EXPECT_TRUE(is_prepared_); }
  void accept(TokenId /*id*/) override { is_prepared_ = false; }
  bool complete() const override { return false; }

 private:
  std::function<void()> work_;
  bool is_prepared_ = false;
};

TEST_F(DriverTest, AMaskThatIsNotReadyHoldsUpOnlyItsOwnReply) {
  Driver driver(load({.threads = 1}));
  const auto third_waits = [hold = gate_.at_step(3)] { hold({}); };
  const auto held = driver.submit(Tokens{1}, seeded(9), std::make_unique<Costly>(third_waits));
  gate_.reached.acquire();
  EXPECT_EQ(await(*driver.submit(Tokens{2}, seeded(50))).tokens, alone({2}, 50));
  EXPECT_EQ(driver.counters().generated_tokens, 2 + 50);
  gate_.opened.release();
  EXPECT_EQ(await(*held).tokens, alone({1}, 9));
}

TEST_F(DriverTest, AReplyThatWaitsForItsMaskCanBeCancelledOrFail) {
  Driver driver(load({.threads = 1}));
  const auto first_waits = [hold = gate_.at_step(1)] { hold({}); };
  const auto held = driver.submit(Tokens{1}, seeded(9), std::make_unique<Costly>(first_waits));
  gate_.reached.acquire();
  held->cancel();
  EXPECT_EQ(await(*held).finish.reason, FinishReason::kCancelled);
  gate_.opened.release();

  const auto too_costly = [] { throw Error(ErrorCode::kUnsupported, "too costly"); };
  const Outcome failed = await(*driver.submit(Tokens{1}, seeded(9), std::make_unique<Costly>(too_costly)));
  EXPECT_TRUE(fails_with([&] { std::rethrow_exception(failed.finish.error); }, {"too costly"}));
}

// The masks are late for most steps, so replies are parked while they have drafts, and while they are
// pre-empted.
TEST_F(DriverTest, LateMasksChangeNoReply) {
  Driver driver(load({.cache_bytes = 0,
                      .threads = 1,
                      .context = 192,
                      .speculation = {.tokens = 3, .draft_model = folder_.path()}}));
  std::vector<std::unique_ptr<RequestHandle>> jobs;
  for (int i = 0; i < 4; ++i) {
    const auto pause = [i] { std::this_thread::sleep_for(std::chrono::microseconds(900 * i)); };
    jobs.push_back(driver.submit(random_tokens(20, i), seeded(120), std::make_unique<Costly>(pause)));
  }
  for (int i = 0; i < 4; ++i) EXPECT_EQ(await(*jobs[i]).tokens, alone(random_tokens(20, i), 120)) << i;
}

TEST_F(DriverTest, TheExtraRepliesOfOneRequestGiveWayToAnother) {
  Gate start;  // keeps the first reply from finishing before the others have been submitted
  Driver driver(load({.threads = 1, .parallel = 3, .speculation = {.enabled = false}}));
  std::vector<std::unique_ptr<RequestHandle>> choices;
  for (int i = 0; i < 5; ++i) {
    GenerateOptions options = seeded(200);
    if (i == 0) options.on_step = start.at_step(1);
    if (i == 2) options.on_step = gate_.at_step(5);
    choices.push_back(driver.submit(Tokens{i}, options, nullptr, {}, {.is_extra = i > 0}));
  }
  start.opened.release();
  gate_.reached.acquire();
  std::atomic<bool> was_first = false;
  const auto note = [&] { was_first = driver.counters().running + driver.counters().waiting == 5; };
  const auto other = driver.submit(Tokens{9}, seeded(2), nullptr, {}, {.on_finish = note});
  gate_.opened.release();
  EXPECT_EQ(await(*other).tokens, alone({9}, 2));
  EXPECT_TRUE(was_first);
  for (int i = 0; i < 5; ++i) EXPECT_EQ(await(*choices[i]).tokens, alone({i}, 200)) << i;
}

TEST_F(DriverTest, ManyThreadsSubmitReadAndCancel) {
  const auto prompt = [](size_t i) { return random_tokens(static_cast<int64_t>(20 + 30 * i), i % 2); };
  std::vector<Tokens> expected(5);
  for (size_t i = 0; i < 5; ++i) expected[i] = alone(prompt(i), 70);
  Driver driver(load({.cache_bytes = 0, .threads = 2, .context = 320, .parallel = 4}));
  const auto client = [&](unsigned seed) {
    std::mt19937 random(seed);
    for (int round = 0; round < 4; ++round) {
      const size_t i = random() % 5;
      const auto job = driver.submit(prompt(i), seeded(70));
      const EngineCounters counters = driver.counters();
      EXPECT_GE(counters.waiting, 0);
      EXPECT_LE(counters.running, 4);
      if (random() % 2 == 0) {
        EXPECT_EQ(await(*job).tokens, expected[i]);
      } else if (random() % 2 == 0) {
        job->wait(kHang);
      }
    }
  };
  std::vector<std::jthread> clients(6);
  for (unsigned i = 0; i < 6; ++i) clients[i] = std::jthread(client, i);
  clients.clear();
  ASSERT_TRUE(becomes_idle(driver));
  EXPECT_EQ(driver.counters().pages_used, 0);
}

TEST_F(DriverTest, ADraftModelsMemoryIsSetAside) {
  const std::string name = folder_.path().string();
  const int64_t whole = load({}).runtime().memory().limit;
  const MemoryPlan shared = load({.speculation = {.draft_model = name}}).runtime().memory();
  EXPECT_GT(whole - shared.limit, shared.cost.weight_bytes + shared.cache);
  EXPECT_TRUE(
      fails_with([&] { Runtime(name, {}, Need::kEverything, nullptr, {.taken = whole}); }, {"draft model"}));
}

}  // namespace
}  // namespace telquel::testing
