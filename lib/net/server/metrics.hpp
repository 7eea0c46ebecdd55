// Counts, in the text format of Prometheus.
#pragma once

#include <array>

#include "server/response_store.hpp"

namespace drywood::server {

/// Safe to share between threads. No label's value comes from a client, so the size is bounded.
class Metrics {
 public:
  void count_response(int status);
  void count_request(const Completion& completion);
  void count_embedding(const std::string& model, std::size_t texts, std::size_t tokens,
                       Milliseconds time);
  std::string text(const RouterStats& router, const ResponseStore::Stats& store) const;

 private:
  /// In seconds.
  static constexpr std::array bounds{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,   0.25, 0.5,
                                     1.0,   2.5,    5.0,   10.0, 25.0,  50.0, 100.0, 250.0};

  struct Histogram {
    std::array<std::uint64_t, bounds.size()> at_most{};
    std::uint64_t count = 0;
    double sum = 0;

    void add(Milliseconds time);
  };

  /// By the text of their labels.
  using Counters = std::map<std::string, std::uint64_t>;
  using Histograms = std::map<std::string, Histogram>;

  class Page;

  mutable std::mutex mutex_;
  Counters responses_;
  Counters requests_;
  Counters tokens_;
  Counters embedded_texts_;
  Histograms embedding_times_;
  Histograms phases_;
  Histograms first_tokens_;
};

}  // namespace drywood::server
