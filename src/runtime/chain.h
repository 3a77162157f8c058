#pragma once

#include <map>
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

// Runs consecutive stages of a program, on any of this process's devices. Values that cross a cut go through
// the host as f32, so a cut changes no bits.
class Chain final : public Executable {
 public:
  explicit Chain(const Program& whole) : whole_(whole) {}

  void add(const Stage& stage, std::unique_ptr<Executable> executable);

  int64_t first_node() const { return links_.front().stage->first_node; }
  int64_t end_node() const { return links_.back().stage->end_node; }

  // Takes the first stage's imports from `boundary`, and leaves the last one's exports there.
  void pass(const Batch& batch, Boundary& boundary);

  void run(const Batch& batch) override { pass(batch, boundary_); }
  std::span<const float> read(ValueId value, int64_t row) const override;
  std::vector<double> node_seconds() const override;

 private:
  struct Link {
    const Stage* stage;
    std::unique_ptr<Executable> executable;
  };

  void save_kept_values(const Link& link, const Batch& batch);

  const Program& whole_;
  std::vector<Link> links_;
  // Copies of the kept values of every stage but the last, since a later stage may overwrite the scratch.
  std::map<ValueId, std::vector<float>> saved_;
  Batch fed_;
  Boundary boundary_;
};

}  // namespace telquel
