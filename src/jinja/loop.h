#pragma once

#include <functional>
#include <optional>

#include "jinja/arguments.h"

namespace telquel::jinja {

// The `loop` variable. As in Jinja, the loop's `if` condition is tested on an item only when that item is
// needed, so the condition sees the changes that earlier iterations made to a namespace.
class Loop : public Object {
 public:
  struct Plan {
    Items items;
    std::function<bool(const Value&)> condition;  // may be empty
    std::function<Value(const Value&)> recurse;   // empty unless the loop is recursive
  };

  Loop(Plan plan, int64_t depth) : plan_(make_metered<Plan>(std::move(plan))), depth_(depth) {}

  std::optional<Value> next();
  void finish();  // frees the items early, since the Loop lives as long as the Sandbox

  std::string_view type_name() const override { return "loop"; }
  Value attribute(std::string_view name) override;
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override;

 private:
  Plan& plan() const;
  bool has_item(int64_t index);
  int64_t length();
  Value cycle(const Arguments& arguments) const;
  Value changed(const Arguments& arguments);

  std::shared_ptr<Plan> plan_;  // the items that met the condition are moved to the front
  int64_t depth_;
  int64_t index_ = -1;
  int64_t tested_ = 0;
  int64_t accepted_ = 0;
  Value last_seen_;
};

}  // namespace telquel::jinja
