#include "parallel/metrics.hpp"

#include <algorithm>
#include <utility>

#include "base/assert.hpp"
#include "parallel/exact_sum.hpp"

namespace weft::parallel {

Metrics::Metrics(Device& device, std::initializer_list<Fields> lists, bool exact)
    : device_(device), exact_(exact) {
  int64_t end = 0;
  const auto take = [&](int64_t size) { return Range{0, size}.shifted(std::exchange(end, end + size)); };
  for (const bool from_host : {false, true}) {
    first_from_host_ = end;
    for (const Fields& fields : lists) {
      for (const Field& field : fields) {
        if (field.from_host == from_host) entries_.push_back({field.name, take(field.size)});
      }
    }
  }
  for (const Fields& fields : lists) {
    for (const Field& field : fields) {
      if (exact && !field.is_count)
        std::ranges::find(entries_, field.name, &Entry::name)->digits = take(kExactSumDigits);
    }
  }
  host_.resize(end);
  values_ = device.zeros(DType::fp64, 1, end, Purpose::workspace);
}

const Metrics::Entry& Metrics::entry_of(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::name);
  WEFT_ASSERT(found != entries_.end());
  return *found;
}

std::span<double> Metrics::operator[](std::string_view name) { return on_host(entry_of(name).place); }

Tensor Metrics::term(std::string_view name) {
  constexpr int64_t kPageTerms = 1024;
  if (!exact_) return on_device(name);
  const int64_t at = std::ssize(term_names_) % kPageTerms;
  if (at == 0) term_pages_.push_back(device_.zeros(DType::fp64, 1, kPageTerms, Purpose::workspace));
  term_names_.push_back(entry_of(name).name);
  return term_pages_.back().slice_cols({at, at + 1});
}

void Metrics::add(std::string_view name, double term) {
  if (exact_) return add_to_exact_sum(on_host(entry_of(name).digits), term);
  (*this)[name][0] += term;
}

void Metrics::set(std::string_view name, double sum) {
  (*this)[name][0] = sum;
  device_.upload(&sum, on_device(name));
}

void Metrics::sum_over(Group& group) {
  auto name = term_names_.begin();
  for (const Tensor& page : term_pages_) {
    std::vector<double> terms(page.size());
    device_.download(page, terms.data());
    for (auto term = terms.begin(); term != terms.end() && name != term_names_.end();) add(*name++, *term++);
  }
  if (first_from_host_ < values_.cols)
    device_.upload(&host_[first_from_host_], values_.slice_cols({first_from_host_, values_.cols}));
  group.all_reduce(values_).wait();
  if (!exact_) return;
  download();
  for (const Entry& entry : entries_) {
    if (!entry.digits.empty()) host_[entry.place.begin] = value_of_exact_sum(on_host(entry.digits));
  }
  device_.upload(host_.data(), values_);
}

}  // namespace weft::parallel
