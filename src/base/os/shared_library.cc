#include "base/os/shared_library.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/numbers.h"

namespace telquel {
namespace {

// A loaded program or shared library.
struct LoadedObject {
  uintptr_t base = 0;
  std::span<const ElfW(Phdr)> segments;

  std::string_view bytes(const ElfW(Phdr) & segment) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers
    return {reinterpret_cast<const char*>(base + segment.p_vaddr), segment.p_filesz};
  }
};

LoadedObject object_holding(const void* code) {
  struct Search {
    uintptr_t address;
    LoadedObject found;
  } search{reinterpret_cast<uintptr_t>(code)};
  const auto visit = [](dl_phdr_info* info, size_t /*size*/, void* data) {
    auto& [address, found] = *static_cast<Search*>(data);
    for (const ElfW(Phdr) & segment : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
      if (segment.p_type == PT_LOAD && address - info->dlpi_addr - segment.p_vaddr < segment.p_memsz)
        found = {info->dlpi_addr, {info->dlpi_phdr, info->dlpi_phnum}};
    }
    return 0;
  };
  ::dl_iterate_phdr(visit, &search);
  return search.found;
}

// Returns the build id among a segment's notes, or "".
std::string_view build_id_in(std::string_view notes, int64_t alignment) {
  while (notes.size() >= sizeof(ElfW(Nhdr))) {
    const auto note = load_unaligned<ElfW(Nhdr)>(reinterpret_cast<const std::byte*>(notes.data()));
    const int64_t start = round_up(sizeof note + note.n_namesz, alignment);
    if (note.n_type == NT_GNU_BUILD_ID && notes.substr(sizeof note).starts_with("GNU"))
      return notes.substr(start, note.n_descsz);
    notes.remove_prefix(std::min(std::ssize(notes), round_up(start + note.n_descsz, alignment)));
  }
  return {};
}

}  // namespace

std::string build_identity(const void* code) {
  const LoadedObject object = object_holding(code);
  for (const ElfW(Phdr) & segment : object.segments) {
    if (segment.p_type != PT_NOTE) continue;
    const std::string_view id = build_id_in(object.bytes(segment), segment.p_align == 8 ? 8 : 4);
    if (!id.empty()) return std::string(id);
  }
  std::string contents;
  for (const ElfW(Phdr) & segment : object.segments) {
    if (segment.p_type == PT_LOAD && (segment.p_flags & PF_W) == 0) contents += object.bytes(segment);
  }
  return contents;
}

void* find_shared_function(const char* library, const char* function) {
  void* handle = ::dlopen(library, RTLD_NOW | RTLD_LOCAL);
  return handle != nullptr ? ::dlsym(handle, function) : nullptr;
}

}  // namespace telquel
