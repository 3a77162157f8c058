#include "backends/vulkan/upload.h"

#include <algorithm>
#include <array>
#include <exception>
#include <optional>

#include "backends/vulkan/driver/commands.h"
#include "base/numbers.h"
#include "base/thread_pool.h"

namespace telquel::vulkan {
namespace {

constexpr int64_t kSliceBytes = 32 << 20;
constexpr int64_t kCacheLine = 64;

struct Item {
  const Upload* upload;
  int64_t index;
  std::byte* out;
};

void write_items(ThreadPool& pool, std::span<const Item> items, std::span<const uint64_t> addresses) {
  std::mutex mutex;
  std::exception_ptr failure;
  pool.for_each(std::ssize(items), [&](int64_t i) {
    try {
      items[i].upload->write(items[i].index, items[i].out, addresses);
    } catch (...) {
      const std::lock_guard lock(mutex);
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

void upload(Context& context, std::span<const Upload> uploads, std::span<const Buffer> buffers,
            std::span<const uint64_t> addresses, int threads) {
  int64_t total = 0, largest_item = 0;
  for (const Upload& one : uploads) {
    total += round_up(one.place.bytes, kCacheLine);
    largest_item = std::max(largest_item, one.item_bytes);
  }
  const int64_t slice_bytes = std::min(total, round_up(std::max(kSliceBytes, largest_item), kCacheLine));
  const Buffer staging(context, (total > slice_bytes ? 2 : 1) * slice_bytes, Buffer::kHost);
  ThreadPool pool(total > slice_bytes ? threads : 1);
  std::array<std::optional<Commands>, 2> copies;

  int64_t done = 0;  // bytes of uploads.front() that are already staged
  for (int half = 0; !uploads.empty(); half = 1 - half) {
    if (copies[half]) copies[half]->wait();
    Commands& commands = copies[half].emplace(context);
    std::vector<Item> items;
    for (int64_t offset = half * slice_bytes, end = offset + slice_bytes; !uploads.empty();) {
      const Upload& one = uploads.front();
      const int64_t bytes =
          std::min(one.place.bytes - done, (end - offset) / one.item_bytes * one.item_bytes);
      if (bytes == 0) break;
      for (int64_t at = 0; at < bytes; at += one.item_bytes)
        items.push_back({&one, (done + at) / one.item_bytes, staging.data() + offset + at});
      commands.copy(staging, offset, buffers[one.place.buffer], one.place.offset + done, bytes);
      offset += round_up(bytes, kCacheLine);
      done = (done + bytes) % one.place.bytes;
      if (done == 0) uploads = uploads.subspan(1);
    }
    write_items(pool, items, addresses);
    commands.start();
  }
  for (std::optional<Commands>& commands : copies) {
    if (commands) commands->wait();
  }
}

}  // namespace telquel::vulkan
