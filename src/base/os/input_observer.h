#pragma once

#include <atomic>
#include <string_view>

#include "base/os/file.h"

namespace telquel {

// Told of each file that this process reads or maps, before its contents are used, and may throw to refuse
// it. `state` differs whenever the contents may: it is the bytes that were read, or a mapped file's
// FileVersion. The command line sets one, to keep its outputs off its inputs. The libraries set none.
using InputObserver = void (*)(const Path& path, bool mapped, std::string_view state);
inline std::atomic<InputObserver> input_observer;

inline void observe_input(const Path& path, bool mapped, std::string_view state) {
  if (const InputObserver observer = input_observer) observer(path, mapped, state);
}

}  // namespace telquel
