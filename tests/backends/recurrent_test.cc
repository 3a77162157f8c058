// The ops that carry a state from token to token, and the pages that hold that state.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/harness.h"
#include "backends/reference/reference_device.h"

namespace telquel::testing {
namespace {

// The delta rule's rounding errors last for as long as its state remembers.
constexpr double kDeltaTolerance = 4e-6;

using Numbers = std::vector<float>;

class RecurrentTest : public OpTest {
 protected:
  struct Heads {
    int64_t keys, values, key_dim, value_dim;
  };
  // Tokens from `position` on. The first reads the page `from`, and each writes its entry of `to`.
  struct Piece {
    std::vector<TokenId> tokens;
    int64_t position;
    PageId from;
    std::vector<PageId> to;
  };

  CacheId add_state(int64_t width, int64_t heads) {
    program_.pools = {kRecurrentPool};
    program_.caches.push_back({"", CacheForm::kRecurrent, width, heads});
    return static_cast<CacheId>(program_.caches.size() - 1);
  }

  ValueId add_conv(ValueId x, int64_t taps, Activation function) {
    const int64_t width = program_.values[x].width;
    return add(RecurrentConv{add_state((taps - 1) * width, 1), dense(DType::kBf16, width, taps), function},
               {x}, width);
  }

  Matrix matrix_of(const Numbers& numbers, int64_t rows) {
    const std::string bytes(reinterpret_cast<const char*>(numbers.data()), 4 * numbers.size());
    return Matrix::dense(store(DType::kF32, bytes), rows, std::ssize(numbers) / rows);
  }

  // The inputs are q, k, v, a and b. Those that are left out are random. With the default `a_log`, a head
  // remembers about 30 tokens.
  ValueId add_delta_rule(const Heads& heads, std::vector<ValueId> inputs = {}, float a_log = -3) {
    const int64_t keys = heads.keys * heads.key_dim, values = heads.values * heads.value_dim;
    const std::vector<int64_t> widths{keys, keys, values, heads.values, heads.values};
    while (inputs.size() < widths.size()) inputs.push_back(input(widths[inputs.size()], 1));
    Numbers a_logs(heads.values);
    for (int64_t head = 0; head < heads.values; ++head)
      a_logs[head] = a_log + 0.3F * static_cast<float>(head);
    const DeltaRule rule{add_state(values * heads.key_dim, heads.values),
                         matrix_of(a_logs, 1),
                         dense(DType::kBf16, 1, heads.values),
                         heads.keys,
                         heads.values,
                         heads.key_dim,
                         heads.value_dim};
    return add(rule, inputs, values);
  }

  // Both ops, as in a model: the delta rule's values come from a convolution.
  void add_layer(ValueId x) {
    output_ = add_delta_rule({1, 2, 9, 35}, {input(9), input(9), add_conv(x, 4, Activation::kSilu)});
    program_.values[output_].kept = true;
  }

  std::unique_ptr<Executable> compile(Device& device) const {
    return device.compile(program_, {64, 1, 64, {9}});
  }

  // The output of each row.
  std::vector<Numbers> step(Executable& executable, const std::vector<Piece>& pieces,
                            const std::vector<PageCopy>& copies = {}) const {
    const std::vector<std::vector<PageId>> tables(1);
    Batch batch;
    for (const Piece& piece : pieces) {
      std::vector<StateStep> states;
      states.reserve(piece.to.size());
      for (const PageId to : piece.to) states.push_back({states.empty() ? piece.from : states.back().to, to});
      batch.add_sequence(piece.tokens, piece.position, 0, tables, states);
    }
    batch.page_copies = copies;
    executable.run(batch);
    std::vector<Numbers> rows;
    rows.reserve(batch.rows());
    for (int64_t row = 0; row < batch.rows(); ++row)
      rows.emplace_back(executable.read(output_, row).begin(), executable.read(output_, row).end());
    return rows;
  }

  // The outputs of `tokens` in one run, with memory that nothing else has used.
  std::vector<Numbers> from_scratch(Device& device, const std::vector<TokenId>& tokens) const {
    return step(*compile(device), {{tokens, 0, kNoPage, std::vector<PageId>(tokens.size())}});
  }

  ValueId output_ = kNoValue;
};

TEST_P(RecurrentTest, Convolutions) {
  for (const auto& [width, taps] : {std::pair{1, 2}, {37, 3}, {128, 4}, {300, 4}, {21, 8}}) {
    SCOPED_TRACE(fmt::format("{} channels of {} taps", width, taps));
    make_16_bit();
    const ValueId x = add(Scale{0.3F}, {input(width, 2)}, width);  // not exact in bf16
    expect_agreement(add_conv(x, taps, taps == 3 ? Activation::kNone : Activation::kSilu), 23, 1e-6);
  }
}

TEST_P(RecurrentTest, DeltaRuleWithAwkwardHeads) {
  for (const Heads& heads :
       {Heads{1, 1, 1, 1}, {2, 6, 5, 7}, {3, 3, 16, 50}, {1, 2, 33, 16}, {1, 1, 256, 256}}) {
    SCOPED_TRACE(fmt::format("heads of {} by {}", heads.key_dim, heads.value_dim));
    make_16_bit();
    expect_agreement(add_delta_rule(heads), 12, kDeltaTolerance);
  }
}

TEST_P(RecurrentTest, DeltaRuleWithPublishedHeads) {
  expect_agreement(add_delta_rule({2, 4, 128, 128}), 21, kDeltaTolerance);
}

TEST_P(RecurrentTest, DeltaRuleOverALongRun) {
  expect_agreement(add_delta_rule({1, 2, 16, 8}, {}, -6), 300, kDeltaTolerance);
}

TEST_P(RecurrentTest, DeltaRuleWithExtremeInputs) {
  // Near 2^-12, the epsilon outweighs the length of a key. Gates near 2^8 overflow a plain exponential.
  for (const auto& [key_exponent, gate_exponent] : {std::pair{-12, 0}, {20, 3}, {0, 8}}) {
    const std::vector<ValueId> inputs{input(5, key_exponent), input(5, key_exponent), input(12),
                                      input(4, gate_exponent), input(4, gate_exponent)};
    expect_agreement(add_delta_rule({1, 4, 5, 3}, inputs, 1), 30, kDeltaTolerance);
  }
}

TEST_P(RecurrentTest, SequencesResumeFromSnapshotsThatTheyShare) {
  add_layer(input(70));
  const auto device = GetParam().device(3);
  const std::vector<Numbers> whole = from_scratch(*device, {1, 2, 3, 4, 5, 6, 7, 8, 9});
  const std::vector<Numbers> branch = from_scratch(*device, {1, 2, 3, 4, 5, 40, 41});
  ASSERT_NE(whole[6], branch[6]);

  // Pages 3, 1 and 6 are left with the states after 1, 5 and 6 tokens.
  const auto executable = compile(*device);
  EXPECT_EQ(step(*executable, {{{1, 2, 3, 4, 5, 6, 7, 8, 9}, 0, kNoPage, {3, 1, 1, 1, 1, 6, 0, 0, 0}}}),
            whole);
  for (int round = 0; round < 2; ++round) {
    const std::vector<Piece> pieces{{{6, 7, 8}, 5, 1, {0, 0, 0}},
                                    {{40, 41}, 5, 1, {2, 4}},
                                    {{2}, 1, 3, {5}},
                                    {{7}, 6, 6, {7}},
                                    {{6}, 5, 1, {8}}};
    EXPECT_EQ(step(*executable, pieces), (std::vector{whole[5], whole[6], whole[7], branch[5], branch[6],
                                                      whole[1], whole[6], whole[5]}));
  }
  EXPECT_EQ(step(*executable, {{{9}, 8, 0, {0}}, {{41}, 6, 2, {2}}}), (std::vector{whole[8], branch[6]}));
  EXPECT_EQ(step(*executable, {{{3}, 2, 4, {4}}}, {{0, 5, 4}}), std::vector(1, whole[2]));
}

TEST_P(RecurrentTest, ANewSequenceIgnoresWhatItsPageHeld) {
  // Token 1 is all NaN, which a product with zero would not clear.
  Numbers table(2 * 70, std::numeric_limits<float>::quiet_NaN());
  std::fill_n(table.begin(), 70, 0.7F);
  add_layer(add(Embed{matrix_of(table, 2)}, {}, 70));
  const auto device = GetParam().device(2);
  const std::vector<Numbers> expected = from_scratch(*device, {0, 0, 0});

  const auto executable = compile(*device);
  ASSERT_TRUE(std::isnan(step(*executable, {{{1, 1, 1, 1}, 0, kNoPage, {0, 0, 0, 1}}})[3][0]));
  EXPECT_EQ(step(*executable, {{{0}, 0, kNoPage, {0}}, {{0, 0, 0}, 0, kNoPage, {1, 1, 1}}}),
            (std::vector{expected[0], expected[0], expected[1], expected[2]}));
  EXPECT_EQ(step(*executable, {{{0}, 1, 0, {0}}}), std::vector(1, expected[1]));
}

TEST_P(RecurrentTest, ExecutablesOfOneDeviceKeepTheirOwnStates) {
  add_layer(input(70));
  const auto device = GetParam().device(2);
  const std::vector<Numbers> expected = from_scratch(*device, {1, 2, 3});
  const auto first = compile(*device);
  step(*first, {{{1, 2}, 0, kNoPage, {0, 0}}});
  const auto second = device->compile(program_, {1 << 13, 1, 64, {1}});  // with a larger scratch
  step(*second, {{{7, 8}, 0, kNoPage, {0, 0}}});
  EXPECT_EQ(step(*first, {{{3}, 2, 0, {0}}}), std::vector(1, expected[2]));
}

TEST_P(RecurrentTest, ADecayingStateNeverTurnsSubnormal) {
  if (GetParam().kernels == nullptr) GTEST_SKIP() << "subnormal numbers do not slow a GPU";
  // Only token 1 has a value, and each later token leaves about a fiftieth of the state.
  const ValueId values = add(Embed{matrix_of({0, 1}, 2)}, {}, 1);
  const ValueId zero = add(Scale{0}, {values}, 1);
  output_ = add_delta_rule({1, 1, 4, 1}, {input(4), input(4), values, zero, zero}, 1.7F);
  program_.values[output_].kept = true;
  std::vector<TokenId> tokens(64);
  tokens[0] = 1;
  const auto subnormals = [&](Device& device) {
    return std::ranges::count_if(from_scratch(device, tokens),
                                 [](const Numbers& row) { return std::fpclassify(row[0]) == FP_SUBNORMAL; });
  };
  EXPECT_EQ(subnormals(*GetParam().device(1)), 0);
  // The reference runs on the same thread, so this also shows that the thread has its usual mode again.
  EXPECT_GT(subnormals(*make_reference_device()), 0);
}

INSTANTIATE_TEST_SUITE_P(All, RecurrentTest, ::testing::ValuesIn(targets()), target_name);

}  // namespace
}  // namespace telquel::testing
