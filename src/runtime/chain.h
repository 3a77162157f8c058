#pragma once

#include <memory>
#include <vector>

#include "program/device.h"
#include "program/stage.h"

namespace telquel {

// The rows of each value that crosses a cut, in the order of Stage::imports.
using Boundary = std::vector<std::vector<float>>;

// Adds the batch's rows of a kept value to `rows`.
void append_rows(const Executable& executable, const Batch& batch, const Program& program, ValueId value,
                 std::vector<float>& rows);

// Consecutive stages of a program, on any of this process's devices. What crosses a cut goes through the
// host, as f32, so a cut changes no bits.
class Chain final : public Executable {
 public:
  explicit Chain(const Program& whole) : whole_(whole), link_of_value_(whole.values.size()) {}

  void add(const Stage& stage, std::unique_ptr<Executable> executable);

  int64_t first_node() const { return links_.front().stage->first_node; }
  int64_t end_node() const { return links_.back().stage->end_node; }

  // Takes the first stage's imports from `boundary`, and leaves the last one's exports there.
  void pass(const Batch& batch, Boundary& boundary);

  void run(const Batch& batch) override { pass(batch, boundary_); }
  std::span<const float> read(ValueId value, int64_t row) const override {
    return links_[link_of_value_[value]].executable->read(value, row);
  }
  std::vector<double> node_seconds() const override;

 private:
  struct Link {
    const Stage* stage;
    std::unique_ptr<Executable> executable;
  };

  const Program& whole_;
  std::vector<Link> links_;
  std::vector<size_t> link_of_value_;
  Batch fed_;
  Boundary boundary_;
};

}  // namespace telquel
