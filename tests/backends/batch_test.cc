// What a batch carries besides tokens (inputs, output rows and page copies), and what a page holds.

#include <array>
#include <cmath>
#include <numeric>

#include "backends/harness.h"
#include "backends/reference/reference_device.h"

namespace telquel::testing {
namespace {

class BatchTest : public OpTest {
 protected:
  static std::vector<float> row(const Executable& executable, ValueId value, int64_t index) {
    const std::span<const float> values = executable.read(value, index);
    return {values.begin(), values.end()};
  }

  ValueId kept(ValueId value, Rows rows = Rows::kTokens) {
    program_.values[value].kept = true;
    program_.values[value].rows = rows;
    return value;
  }
};

using Floats = std::vector<float>;

TEST_P(BatchTest, InputsOfTokensAndOfOutputs) {
  const ValueId x = kept(add(Input{1}, {}, 2));
  const ValueId taken = kept(add(TakeOutputs{}, {x}, 2), Rows::kOutputs);
  const ValueId y = kept(add(Input{0}, {}, 2), Rows::kOutputs);
  const ValueId sum = kept(add(Add{}, {taken, y}, 2), Rows::kOutputs);
  const auto device = GetParam().device(1);
  const auto executable = device->compile(program_, {3, 2, 8});

  for (const int outputs : {2, 0, 2}) {
    const float first = outputs == 0 ? 7 : 1;
    const Floats xs{first, 2, 3, 4, 5, 6}, ys{10, 20, 30, 40};
    Batch batch;
    batch.add_sequence(std::array<TokenId, 3>{}, 0, outputs, {});
    batch.inputs = {std::span(ys).first(2 * outputs), xs};
    executable->run(batch);
    EXPECT_EQ(row(*executable, x, 0), (Floats{first, 2}));
    if (outputs == 0) continue;
    EXPECT_EQ(row(*executable, sum, 0), (Floats{13, 24}));
    EXPECT_EQ(row(*executable, sum, 1), (Floats{35, 46}));
  }
}

TEST_P(BatchTest, PagesAreCopiedInOrderBeforeTheStep) {
  program_.pools = {{2}, {2}};
  program_.caches = {{"unused", CacheForm::kState, 1000}, {.form = CacheForm::kState, .width = 1, .pool = 1}};
  program_.nodes.push_back({Append{1}, {add(Input{0}, {}, 1)}});
  const std::array<float, 2> ones{1, 1};
  const Matrix taps =
      Matrix::dense(store(DType::kF32, {reinterpret_cast<const char*>(ones.data()), sizeof ones}), 1, 2);
  const ValueId sum = kept(add(Conv{1, taps}, {}, 1));
  const auto device = GetParam().device(1);
  const auto executable = device->compile(program_, {1, 1, 8, {0, 3}});

  const auto step = [&](PageId page, int position, float value, const std::vector<PageCopy>& copies) {
    const std::vector<std::vector<PageId>> tables{{}, {page}};
    Batch batch;
    batch.add_sequence(std::array<TokenId, 1>{}, position, 0, tables);
    batch.inputs = {{&value, 1}};
    batch.page_copies = copies;
    executable->run(batch);
    return executable->read(sum, 0)[0];
  };
  EXPECT_EQ(step(1, 0, 5, {}), 5);
  EXPECT_EQ(step(0, 1, 30, {{1, 1, 2}, {1, 2, 0}}), 35);
  EXPECT_EQ(step(1, 1, 400, {}), 405);
  EXPECT_EQ(step(0, 2, 1000, {}), 1030);
}

// More than a device keeps recorded, and then the first again.
TEST_P(BatchTest, StepsOfManySizes) {
  const ValueId doubled = kept(add(Scale{2}, {add(Input{0}, {}, 1)}, 1));
  const auto device = GetParam().device(1);
  const auto executable = device->compile(program_, {2000, 1, 2000});
  Floats xs(2000);
  std::iota(xs.begin(), xs.end(), 1);
  for (int i = 0; i < 90; ++i) {
    const int rows = i == 85 ? 2000 : i % 40 + 1;
    Batch batch;
    batch.add_sequence(std::vector<TokenId>(rows), 0, 0, {});
    batch.inputs = {std::span(xs).last(rows)};
    executable->run(batch);
    ASSERT_EQ(executable->read(doubled, 0)[0], 2 * (2001 - rows));
    ASSERT_EQ(executable->read(doubled, rows - 1)[0], 4000);
  }
}

// The second needs a larger scratch than the first has had.
TEST_P(BatchTest, ExecutablesOfOneDeviceTakeTurns) {
  const ValueId doubled = kept(add(Scale{2}, {add(Input{0}, {}, 1)}, 1));
  const auto device = GetParam().device(1);
  const auto result_of = [&](Executable& executable, float x) {
    Batch batch;
    batch.add_sequence(std::array<TokenId, 1>{}, 0, 0, {});
    batch.inputs = {{&x, 1}};
    executable.run(batch);
    return executable.read(doubled, 0)[0];
  };
  const auto small = device->compile(program_, {1, 1, 1});
  EXPECT_EQ(result_of(*small, 1), 2);
  const auto large = device->compile(program_, {1 << 15, 1, 1});
  EXPECT_EQ(result_of(*small, 2), 4);
  EXPECT_EQ(result_of(*large, 3), 6);
  EXPECT_EQ(result_of(*small, 4), 8);
}

// One head of four values over an int8 cache of two pages. Each test runs on the reference too.
class Int8PageTest : public BatchTest {
 protected:
  Int8PageTest() {
    program_.pools = {{kWholeSequence}};
    program_.caches = {{"", CacheForm::kKeys, 4, 1, 0, true}, {"", CacheForm::kValues, 4, 1, 0, true}};
    for (const CacheId cache : {0, 1}) {
      const ValueId rows = add(Input{cache}, {}, 4);
      program_.nodes.push_back({Append{cache}, {rows}});
    }
    output_ = kept(add(Attend{0, 1, 1, 1, 4, 1}, {add(Input{2}, {}, 4)}, 4));
  }

  std::vector<std::shared_ptr<Device>> devices() const {
    return {make_reference_device(), GetParam().device(1)};
  }
  std::unique_ptr<Executable> compile(Device& device) const {
    return device.compile(program_, {1, 1, 64, {2}});
  }

  Floats attend(Executable& executable, PageId page, int position, const Floats& key, const Floats& value,
                const Floats& query = Floats(4)) const {
    const std::vector<std::vector<PageId>> tables{{page}};
    Batch batch;
    batch.add_sequence(std::array<TokenId, 1>{}, position, 0, tables);
    batch.inputs = {key, value, query};
    executable.run(batch);
    return row(executable, output_, 0);
  }

  static void expect_near(const Floats& actual, const Floats& expected) {
    for (size_t i = 0; i < expected.size(); ++i) EXPECT_NEAR(actual[i], expected[i], 0.01) << "at " << i;
  }

  const Floats zeros_ = Floats(4);
  ValueId output_;
};

TEST_P(Int8PageTest, KeysAndValuesAreRoundedToAScaleOfTheirOwn) {
  for (const auto& device : devices()) {
    const auto executable = compile(*device);
    // The value's scale is 2, and ties go to the even code.
    expect_near(attend(*executable, 0, 0, zeros_, {-254, 5, 7, 0.9}), {-254, 4, 8, 0});
    // The key's scale is 1, so its score is 1 and not 1.4. The first token then has the weight 1 / (1 + e).
    const float first = 1 / (1 + std::exp(1.F));
    expect_near(attend(*executable, 0, 1, {127, 1.4, 0, 0}, zeros_, {0, 1, 0, 0}),
                {-254 * first, 4 * first, 8 * first, 0});
  }
}

TEST_P(Int8PageTest, WhatIsNotFiniteShowsUntilTheSequenceIsRewound) {
  for (const auto& device : devices()) {
    const auto executable = compile(*device);
    for (const float fault : {NAN, INFINITY}) {
      const Floats faulty{1, fault, 2, 3};
      expect_near(attend(*executable, 0, 0, zeros_, {127, 1, 2, 3}), {127, 1, 2, 3});
      EXPECT_FALSE(std::isfinite(attend(*executable, 0, 1, faulty, zeros_)[1]));
      EXPECT_FALSE(std::isfinite(attend(*executable, 0, 1, zeros_, zeros_, faulty)[1]));
      EXPECT_FALSE(std::isfinite(attend(*executable, 0, 1, zeros_, faulty)[1]));
    }
  }
}

TEST_P(Int8PageTest, AnExportedPageServesAnotherExecutableUnderAnotherId) {
  for (const auto& device : devices()) {
    const auto first = compile(*device), second = compile(*device);
    attend(*first, 1, 0, {0, 127, 0, 0}, {127, 2, 4, 6});
    std::vector<std::byte> bytes(first->page_memories().at(0)->page_bytes(0));
    first->page_memories()[0]->export_page(0, 1, bytes);
    second->page_memories().at(0)->import_page(0, 0, bytes);
    expect_near(attend(*second, 0, 1, zeros_, zeros_), {63.5, 1, 2, 3});
    expect_near(attend(*second, 0, 1, zeros_, zeros_, {0, 1, 0, 0}), {127, 2, 4, 6});
  }
}

INSTANTIATE_TEST_SUITE_P(All, BatchTest, ::testing::ValuesIn(targets()), target_name);
INSTANTIATE_TEST_SUITE_P(All, Int8PageTest, ::testing::ValuesIn(targets()), target_name);

}  // namespace
}  // namespace telquel::testing
