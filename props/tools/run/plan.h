#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "props/harness/scenario.h"
#include "props/tools/run/reference.h"
#include "props/tools/run/workload.h"

namespace derail::props::job {

enum class Check : std::uint8_t { resume, preempt, schedule, gradients };
inline constexpr std::array<std::string_view, 4> kCheckNames = {"resume", "preempt", "schedule",
                                                                "gradients"};
inline constexpr std::array kChecks = {Check::resume, Check::preempt, Check::schedule,
                                       Check::gradients};

inline std::string_view name_of(Check check) { return kCheckNames[static_cast<int>(check)]; }

struct Case {
  Check check = Check::resume;
  /// What kind of thing it tries, for the summary: "kill", "error".
  std::string_view kind;
  Scenario scenario;
  /// What sets it apart within its kind, if the first such case is to come early too.
  std::string_view variety;
};

/// The runs of a search, by number. A search has only hundreds, so the planned ones come first: one
/// for each thing that the job does differently. The first of each kind leads, and then the
/// likeliest to fail. Random ones follow.
class Plan {
 public:
  Plan(JobSpec job, const Reference& reference, const std::set<Check>& checks, std::uint64_t seed,
       bool loses_power);

  bool loses_power() const { return loses_power_; }

  const Obstacle& obstacle(Check check) const { return obstacles_[static_cast<int>(check)]; }
  const std::vector<Case>& planned() const { return planned_; }
  /// Whether there are cases beyond the planned ones.
  bool is_endless() const { return !endless_.empty(); }
  Case at(std::uint64_t number) const;

 private:
  using Cases = std::vector<Case>;

  Case make(Check check, std::string_view kind, int jobs, std::vector<sim::Fault> faults) const;
  Cases resumes() const;
  std::vector<Cases> preemptions() const;
  Cases errors(const std::vector<const sim::job::FaultPoint*>& points) const;
  Cases power_losses(const std::vector<const sim::job::FaultPoint*>& points) const;
  Cases orders() const;
  Case random_case(Check check, std::uint64_t seed) const;

  JobSpec job_;
  const Reference& reference_;
  std::uint64_t seed_;
  bool loses_power_;
  std::array<Obstacle, kCheckNames.size()> obstacles_;
  Cases planned_;
  std::vector<Check> endless_;
};

}  // namespace derail::props::job
