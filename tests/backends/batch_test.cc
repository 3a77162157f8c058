// What a batch carries besides tokens: inputs, output rows and page copies.

#include <array>
#include <numeric>

#include "backends/harness.h"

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

INSTANTIATE_TEST_SUITE_P(All, BatchTest, ::testing::ValuesIn(targets()), target_name);

}  // namespace
}  // namespace telquel::testing
