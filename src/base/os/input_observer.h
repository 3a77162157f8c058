#pragma once

#include <atomic>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/os/file.h"

namespace telquel {

// A hook that is called for each file that this process reads or maps, before the contents are used. It may
// throw to refuse the file. `state` changes whenever the contents may have changed: it is the bytes that were
// read, or a mapped file's FileVersion. The command line sets a hook so that it never overwrites one of its
// own inputs. The libraries set none.
using InputObserver = void (*)(const Path& path, bool mapped, std::string_view state);
inline std::atomic<InputObserver> input_observer;

// While one of these exists, it records each file that its thread opens: the file's name, and then its
// contents, which are left empty if it is mapped.
struct InputRecord {
  InputRecord() : outer(std::exchange(current, this)) {}
  ~InputRecord() { current = outer; }
  InputRecord(const InputRecord&) = delete;
  InputRecord& operator=(const InputRecord&) = delete;

  static inline thread_local InputRecord* current = nullptr;
  InputRecord* outer;
  std::vector<std::string> names_and_contents;
};

inline void record_input(const Path& path, std::string_view contents) {
  if (InputRecord* record = InputRecord::current) {
    record->names_and_contents.push_back(path.filename());
    record->names_and_contents.emplace_back(contents);
  }
}

inline void observe_input(const Path& path, bool mapped, std::string_view state) {
  record_input(path, mapped ? std::string_view() : state);
  if (const InputObserver observer = input_observer) observer(path, mapped, state);
}

}  // namespace telquel
