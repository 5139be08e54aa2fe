// The histograms of requests' times and the counts of their outcomes, for /metrics.
#pragma once

#include "ambient/server/requests/record.h"

#include <array>
#include <iterator>

namespace ambient {

class tally {
  public:
    void add(const request_record &record);
    std::string prometheus_lines() const;

  private:
    class histogram {
      public:
        void add(int64_t microseconds);
        std::string lines(const std::string &name, const char *help) const;

      private:
        // They lie closest where a voice's deadline does.
        static constexpr int64_t bounds_ms[] = {1,   5,    10,   25,   50,   100,   150,   250,   500,
                                                750, 1000, 1500, 2500, 5000, 10000, 30000, 60000, 300000};
        std::array<uint64_t, std::size(bounds_ms) + 1> counts = {};
        int64_t sum = 0;
    };

    histogram wait, first_token, whole_time;
    std::array<uint64_t, std::size(outcome_names)> outcomes = {};
};

} // namespace ambient
