// What rounds take on this card. Every round is timed, and a size that has not been timed lately is worth a try.
#pragma once

#include "llama.h"

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace ambient {

// Milliseconds by a size, which is a pass's columns or a chain's steps.
class LLAMA_API cost_curve {
  public:
    // `now` counts rounds.
    void note(int32_t size, double ms, int64_t now);

    // For ascending sizes. The one after the last that is known seems as cheap as that, and larger ones are infinite.
    std::vector<double> hopes(const std::vector<int32_t> &sizes, int64_t now) const;

    bool knows(int32_t size, int64_t now) const { return points.count(size) && now <= points.at(size).until; }
    std::map<int32_t, double> measured() const;

    // Its figures become a guide until they are measured again.
    void expire();

  private:
    struct point {
        double ms = 0;      // zero until it has been measured
        double fastest = 0; // of the tries
        int32_t tries = 0;
        int64_t until = -1;
    };

    std::map<int32_t, point> points;
};

// Rounds are alike if they have as many sequences, and about as much context in all.
struct round_kind {
    int32_t sequences;
    int64_t context; // the most

    static round_kind of(int32_t sequences, int64_t tokens);
    bool operator<(const round_kind &other) const {
        return std::pair(sequences, context) < std::pair(other.sequences, other.context);
    }
};

// Costs that are given and not measured, as in "1=4.0,16=5.8,step=0.3". Widths between the given ones lie on a line.
struct LLAMA_API cost_table {
    std::map<int32_t, double> passes;
    double step = 0;

    // Throws std::invalid_argument.
    static cost_table parse(const std::string &text);

    double pass(int32_t columns) const;
};

class LLAMA_API round_costs {
  public:
    struct curves {
        cost_curve passes, chains;
    };

    explicit round_costs(std::optional<cost_table> given) : given(std::move(given)) {}

    std::vector<double> of_passes(round_kind kind, const std::vector<int32_t> &columns);
    std::vector<double> of_chains(round_kind kind, const std::vector<int32_t> &steps);

    // A chain can be timed apart from its pass only if the host waits for it, which is worth doing now and then.
    bool wants_chain_timed(round_kind kind, int32_t steps);
    void note(round_kind kind, int32_t columns, int32_t steps, double round_ms, std::optional<double> chain_ms);

    const std::map<round_kind, curves> &measured() const { return kinds; }
    bool are_given() const { return given.has_value(); }

  private:
    const std::optional<cost_table> given;
    std::map<round_kind, curves> kinds;
    int64_t rounds = 0;

    curves &curves_of(round_kind kind);
};

} // namespace ambient
