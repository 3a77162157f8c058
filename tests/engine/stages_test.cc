// Many stages on one CPU, as when a GPU leaves it the experts of every layer.

#include "backends/cpu/cpu_device.h"
#include "backends/cpu/isa.h"
#include "runtime/chain.h"
#include "runtime/runtime.h"
#include "support/tiny_deepseek.h"

namespace telquel::testing {
namespace {

class StagesTest : public ::testing::Test {
 protected:
  // Cuts the program before and after each layer's experts.
  StagesTest() {
    write_tiny_deepseek(folder_);
    runtime_.emplace(folder_.path().string(), ModelOptions{.threads = 1, .taps = {"*"}});
    assignment_.device =
        cpu::make_cpu_device({&cpu::choose_kernels("auto"), 1, true, false, nullptr, &program()});
    int64_t first = 0;
    for (int64_t node = 0; node < std::ssize(program().nodes); ++node) {
      if (!is_any_of<Experts>(program().nodes[node].op)) continue;
      assignment_.stages.push_back(cut_stage(program(), first, node));
      assignment_.stages.push_back(cut_stage(program(), node, node + 1));
      first = node + 1;
    }
    assignment_.stages.push_back(cut_stage(program(), first, std::ssize(program().nodes)));
  }

  const Program& program() const { return runtime_->program(); }

  TempFolder folder_;
  std::optional<Runtime> runtime_;
  DeviceAssignment assignment_{.name = "cpu", .on_host = true, .memory = int64_t{1} << 32};
};

TEST_F(StagesTest, EveryTapOutlastsTheLaterStages) {
  runtime_->load();
  Chain chain(program());
  for (const Stage& stage : assignment_.stages)
    chain.add(stage, assignment_.compile(stage, runtime_->limits()));
  SequenceState state;
  for (const int64_t rows : {9, 1}) {
    Batch batch;
    const int64_t position = state.length;
    ASSERT_TRUE(runtime_->pages().extend(state, rows, batch.page_copies));
    batch.add_sequence(random_tokens(rows, 1), position, 1, state.tables);
    runtime_->executable().run(batch);
    chain.run(batch);
    for (ValueId value = 0; value < std::ssize(program().values); ++value) {
      if (!program().values[value].kept) continue;
      std::vector<float> whole;
      std::vector<float> cut;
      append_rows(runtime_->executable(), batch, program(), value, whole);
      append_rows(chain, batch, program(), value, cut);
      ASSERT_EQ(cut, whole) << program().values[value].name;
    }
  }
}

TEST_F(StagesTest, TheyWriteToOneScratch) {
  const auto address_of_result = [&](const Stage& stage, Executable& executable) {
    const std::vector<float> zeros(1000);
    Batch batch;
    batch.add_sequence(random_tokens(1, 1), 0, 0, {});
    batch.inputs.assign(stage.first_slot + stage.imports.size(), zeros);
    executable.run(batch);
    return executable.read(program().nodes[stage.first_node].output, 0).data();
  };
  const Stage& first = assignment_.stages.at(1);  // the experts of two layers, which are of one shape
  const Stage& second = assignment_.stages.at(3);
  const auto one = assignment_.compile(first, runtime_->limits());
  const auto other = assignment_.compile(second, runtime_->limits());
  EXPECT_EQ(address_of_result(first, *one), address_of_result(second, *other));
}

TEST_F(StagesTest, ThePlanCountsTheLargestScratchAlone) {
  int64_t largest = 0;
  for (const Stage& stage : assignment_.stages)
    largest = std::max(largest, assignment_.device->scratch_bytes(*stage.program, runtime_->limits()));
  assignment_.weigh(runtime_->limits());
  ASSERT_EQ(assignment_.stages.size(), 7);
  EXPECT_EQ(assignment_.plan.scratch, largest);
}

}  // namespace
}  // namespace telquel::testing
