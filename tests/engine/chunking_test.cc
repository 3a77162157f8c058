#include "runtime/runtime.h"
#include "support/tiny_deepseek.h"
#include "support/tiny_lfm2.h"
#include "support/tiny_qwen3_5.h"
#include "support/tiny_qwen4.h"

namespace telquel::testing {
namespace {

using LogitRows = std::vector<std::vector<float>>;  // by position

// Drives sequences by hand, so that a test chooses every chunk, fork and rewind.
class Stepper {
 public:
  struct Sequence {
    SequenceState state;
    LogitRows logits;
    std::vector<TokenId> text;
  };
  using Chunk = std::pair<Sequence*, std::span<const TokenId>>;

  Stepper(const TempFolder& folder, const ModelOptions& options) : runtime_(folder.path().string(), options) {
    runtime_.load();
  }

  void step(const std::vector<Chunk>& chunks) {
    Batch batch;
    for (const auto& [sequence, tokens] : chunks) {
      const int64_t first = sequence->state.length;
      ASSERT_TRUE(runtime_.pages().extend(sequence->state, std::ssize(tokens), batch.page_copies));
      batch.add_sequence(tokens, first, std::ssize(tokens), sequence->state.tables, sequence->state.steps,
                         sequence->text);
      sequence->text.insert(sequence->text.end(), tokens.begin(), tokens.end());
    }
    runtime_.executable().run(batch);
    int64_t row = 0;
    for (const auto& [sequence, tokens] : chunks) {
      for (size_t i = 0; i < tokens.size(); ++i) {
        const std::span<const float> logits = runtime_.executable().read(runtime_.program().logits, row++);
        sequence->logits.emplace_back(logits.begin(), logits.end());
      }
      runtime_.pages().release_outside_window(sequence->state);
    }
  }

  void feed(Sequence& sequence, std::span<const TokenId> tokens, size_t chunk) {
    for (size_t at = 0; at < tokens.size(); at += chunk)
      step({{&sequence, tokens.subspan(at, std::min(chunk, tokens.size() - at))}});
  }

  LogitRows alone(std::span<const TokenId> tokens, size_t chunk) {
    Sequence sequence;
    feed(sequence, tokens, chunk);
    runtime_.pages().rewind(sequence.state, 0);
    return sequence.logits;
  }

  Sequence fork_and_rewind(const Sequence& original, int64_t length) {
    Sequence copy{runtime_.pages().fork(original.state), original.logits, original.text};
    EXPECT_TRUE(runtime_.pages().can_rewind(copy.state, length));
    runtime_.pages().rewind(copy.state, length);
    copy.logits.resize(length);
    copy.text.resize(length);
    return copy;
  }

  PageStore& pages() { return runtime_.pages(); }

 private:
  Runtime runtime_;
};

class CompressedStateTest : public ::testing::TestWithParam<Precision> {
 protected:
  CompressedStateTest() { write_tiny_deepseek(folder_); }

  TempFolder folder_;
  const std::vector<TokenId> tokens_ = random_tokens(420, 1);
};

TEST_P(CompressedStateTest, RaggedChunksThreadsAndCompanyKeepTheBits) {
  const LogitRows expected = Stepper(folder_, {.precision = GetParam(), .threads = 1}).alone(tokens_, 48);
  ASSERT_NE(expected[400], expected[401]);
  Stepper stepper(folder_, {.precision = GetParam(), .threads = 3});
  EXPECT_TRUE(stepper.alone(tokens_, 1) == expected);

  const std::vector<TokenId> others = random_tokens(420, 2);
  Stepper::Sequence ours;
  Stepper::Sequence theirs;
  for (size_t at = 0, i = 0; at < tokens_.size(); ++i) {
    const size_t count = std::min(1 + i * 7 % 37, tokens_.size() - at);
    stepper.step(
        {{&theirs, std::span(others).subspan(3 * i, 3)}, {&ours, std::span(tokens_).subspan(at, count)}});
    at += count;
  }
  EXPECT_TRUE(ours.logits == expected);
}

// Position 250 is inside a block of 4 and one of 128, both of which had been finished with other tokens.
TEST_P(CompressedStateTest, ARewindIntoAHalfFinishedBlockKeepsTheBits) {
  std::vector<TokenId> edited = random_tokens(420, 5);
  std::copy_n(tokens_.begin(), 250, edited.begin());
  Stepper stepper(folder_, {.precision = GetParam(), .threads = 2});
  const LogitRows expected = stepper.alone(tokens_, 40);
  const LogitRows expected_edit = stepper.alone(edited, 40);

  Stepper::Sequence original;
  stepper.feed(original, std::span(tokens_).first(301), 43);
  Stepper::Sequence branch = stepper.fork_and_rewind(original, 250);
  stepper.feed(branch, std::span(edited).subspan(250), 17);
  stepper.feed(original, std::span(tokens_).subspan(301), 29);
  EXPECT_TRUE(branch.logits == expected_edit);
  EXPECT_TRUE(original.logits == expected);
}

INSTANTIATE_TEST_SUITE_P(Both, CompressedStateTest, ::testing::Values(Precision::kAuto, Precision::kF32));

// Three sequences grow by random chunks in shared steps, and now and then one becomes a rewound fork of
// another.
void expect_any_chunking_to_keep_the_bits(void (*write_model)(const TempFolder&)) {
  constexpr int64_t kLongest = 400;
  constexpr size_t kStepRows = 48;
  const TempFolder folder;
  write_model(folder);
  Stepper cold(folder, {.threads = 1});
  Stepper stepper(folder, {.threads = 2});
  std::array<Stepper::Sequence, 3> sequences;
  std::array<std::vector<TokenId>, 3> texts;
  const auto retire = [&](size_t i) {
    EXPECT_TRUE(sequences[i].logits == cold.alone(texts[i], kStepRows));
    stepper.pages().rewind(sequences[i].state, 0);
  };
  std::mt19937 random(1);
  for (int step = 0; step < 150; ++step) {
    SCOPED_TRACE(step);
    std::vector<Stepper::Chunk> chunks;
    for (size_t turn = 0, rows_left = kStepRows; turn < 3 && rows_left > 0; ++turn) {
      const size_t i = (step + turn) % 3;
      const size_t count = 1 + random() % (random() % 2 == 0 ? rows_left : 1);
      for (const TokenId id : random_tokens(static_cast<int64_t>(count), random())) texts[i].push_back(id);
      chunks.emplace_back(&sequences[i], std::span(texts[i]).last(count));
      rows_left -= count;
    }
    stepper.step(chunks);

    const size_t to = random() % 3;
    if (random() % 8 != 0 && sequences[to].state.length < kLongest) continue;
    const size_t from = random() % 3;
    int64_t length =
        std::max<int64_t>(0, sequences[from].state.length - static_cast<int64_t>(random() % 100));
    length = length < kLongest ? stepper.pages().nearest_rewind(sequences[from].state, length) : 0;
    Stepper::Sequence fork = stepper.fork_and_rewind(sequences[from], length);
    retire(to);
    sequences[to] = std::move(fork);
    texts[to] = std::vector(texts[from].begin(), texts[from].begin() + length);
  }
  for (size_t i = 0; i < 3; ++i) retire(i);
  for (int32_t pool = 0; pool < stepper.pages().pools(); ++pool)
    EXPECT_EQ(stepper.pages().pages_in_use(pool), 0);
}

TEST(RandomChunksAndRewinds, KeepTheBitsWithWindows) {
  expect_any_chunking_to_keep_the_bits(write_tiny_model);
}
TEST(RandomChunksAndRewinds, KeepTheBitsWithCompressors) {
  expect_any_chunking_to_keep_the_bits(write_tiny_deepseek);
}
TEST(RandomChunksAndRewinds, KeepTheBitsWithConvolutions) {
  expect_any_chunking_to_keep_the_bits(write_tiny_lfm2);
}
TEST(RandomChunksAndRewinds, KeepTheBitsWithRecurrence) {
  expect_any_chunking_to_keep_the_bits(write_tiny_qwen3_5);
}
TEST(RandomChunksAndRewinds, KeepTheBitsWithNgrams) {
  expect_any_chunking_to_keep_the_bits(write_tiny_qwen4);
}

}  // namespace
}  // namespace telquel::testing
