#pragma once

#include <atomic>
#include <string_view>

#include "base/os/file.h"

namespace telquel {

// A hook that is called for each file that this process reads or maps, before the contents are used. It may
// throw to refuse the file. `state` changes whenever the contents may have changed: it is the bytes that were
// read, or a mapped file's FileVersion. The command line sets a hook so that it never overwrites one of its
// own inputs. The libraries set none.
using InputObserver = void (*)(const Path& path, bool mapped, std::string_view state);
inline std::atomic<InputObserver> input_observer;

inline void observe_input(const Path& path, bool mapped, std::string_view state) {
  if (const InputObserver observer = input_observer) observer(path, mapped, state);
}

}  // namespace telquel
