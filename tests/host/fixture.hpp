// The tour, and what it gives in a process whose settings are the defaults.
#pragma once

#include "host/tour.hpp"
#include "support/files.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"

namespace drywood::test {

class UsualTour {
 public:
  static const UsualTour& get() {
    static const UsualTour usual;
    return usual;
  }

  std::string repeat() const { return tour(folder_ / "source", folder_ / "work", Tour::thorough); }
  const std::string& results() const { return results_; }

 private:
  UsualTour() {
    write_tiny_model(folder_ / "source");
    results_ = repeat();
  }

  TempDir folder_;
  std::string results_;
};

}  // namespace drywood::test
