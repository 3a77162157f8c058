#include "backends/cpu/expert_pager.h"

#include "backends/cpu/weights.h"

namespace telquel::cpu {
namespace {

void for_each_mapped_part(const Expert& expert, const auto& action) {
  for (const Matrix* matrix : {&expert.gate, &expert.up, &expert.down}) {
    if (!reads_in_place(*matrix)) continue;
    action(matrix->scales.extent());
    action(matrix->codes.extent());
  }
}

}  // namespace

void ExpertPager::request(const Expert& expert) {
  if (const auto found = places_.find(&expert); found != places_.end())
    return by_age_.splice(by_age_.end(), by_age_, found->second);
  places_.emplace(&expert, by_age_.insert(by_age_.end(), &expert));
  bytes_ += expert.stored_bytes();
  for_each_mapped_part(expert, [this](auto bytes) { reader_.request(bytes); });
}

void ExpertPager::trim() {
  if (bytes_ > most_bytes_) reader_.wait_until_idle();  // or it might bring back what is dropped
  for (; bytes_ > most_bytes_; by_age_.pop_front()) {
    for_each_mapped_part(*by_age_.front(), evict_file_pages);
    bytes_ -= by_age_.front()->stored_bytes();
    places_.erase(by_age_.front());
  }
}

}  // namespace telquel::cpu
