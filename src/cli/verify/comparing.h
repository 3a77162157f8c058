#pragma once

#include "cli/command.h"
#include "verify/comparison.h"

namespace telquel::cli {

// A subcommand that ends in a comparison. As with diff(1), it exits with 0 for a match, 1 for a mismatch and
// 2 for an error.
class Comparing : public Command {
 public:
  int run() final;

 protected:
  void declare_report(Flags& flags);
  static void declare_arithmetic(Flags& flags, const std::string& name,
                                 std::optional<verify::Arithmetic>& target, const std::string& help);

  static verify::Trace open(const std::string& path, std::optional<verify::Arithmetic> arithmetic);

 private:
  virtual verify::Comparison compare() = 0;
  int report();

  bool json_ = false;
  std::optional<std::string> html_path_;
};

}  // namespace telquel::cli
