#include "props/tools/run/judge.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "model/env/error.h"
#include "tests/props/tools/run/made_up_run.h"

namespace derail::props::job {
namespace {

using sim::job::JobEnd;
using sim::job::OptimizerStep;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

class JobJudge : public ::testing::Test {
 protected:
  /// As the check of this name judges a run of these jobs.
  std::vector<Difference> findings(const std::vector<JobLog>& logs,
                                   std::string_view check = "resume") const {
    std::vector<PlayedJob> jobs;
    for (const JobLog& log : logs) {
      PlayedJob& job = jobs.emplace_back(log);
      if (jobs.size() == 1) {
        job.start = {0, {0, 0}};
      } else if (has_begun_to_train(reference_, log)) {
        job.start = find_resume_point(reference_, {}, log);
      }
    }
    return check_named(check)->judge({{}, reference_, jobs, events_}).findings;
  }

  std::vector<std::string_view> causes(const std::vector<JobLog>& logs,
                                       std::string_view check = "resume") const {
    std::vector<std::string_view> names;
    for (const Difference& found : findings(logs, check)) {
      names.push_back(found.cause->invariant.name);
    }
    return names;
  }

  static JobLog ending(JobEnd end, JobLog log) {
    log.end = end;
    return log;
  }

  Reference reference_ = made_up_reference();
  std::vector<sim::Event> events_;
};

TEST_F(JobJudge, ARestartFromTheLastSaveIsRight) {
  EXPECT_THAT(causes({made_up_log(0, 3), made_up_log(2, 5), made_up_log(4, 6)}), IsEmpty());
}

TEST_F(JobJudge, ARestartFromAnEarlierOneLosesProgress) {
  EXPECT_THAT(causes({made_up_log(0, 4), made_up_log(2, 6)}), ElementsAre("progress-lost"));
  EXPECT_EQ(findings({made_up_log(0, 4), made_up_log(0, 6)}).at(0).site->file, "/out/ckpt-N.pt");
}

TEST_F(JobJudge, TellsTheTracebackOfARestartThatFails) {
  JobLog restart = ending(JobEnd::failed, made_up_log(2, 2));
  restart.traceback = {"train.py:9 in <module>", "train.py:4 in resume"};
  EXPECT_THAT(findings({made_up_log(0, 2), restart}).at(0).text,
              ::testing::EndsWith("last:\n    train.py:9 in <module>\n    train.py:4 in resume"));
}

TEST_F(JobJudge, BlamesTheResumeIfTheKillHasCutOnlyALogShort) {
  const auto advice_after = [&](const char* path) {
    JobLog killed = made_up_log(0, 3);
    killed.unfinished = {{.path = path, .may_hold_tensors = true}};
    return findings({killed, ending(JobEnd::failed, made_up_log(2, 2))}).at(0).advice;
  };
  const auto blames_resume = ::testing::HasSubstr("in how it resumes");
  EXPECT_THAT(advice_after("/out/events.out.tfevents"), blames_resume);
  EXPECT_THAT(advice_after("/out/ckpt-2.pt"), ::testing::Not(blames_resume));
}

TEST_F(JobJudge, NamesTheFirstPartOfAnUpdateThatDiffers) {
  const auto with_other = [&](const std::vector<std::string OptimizerStep::*>& parts) {
    JobLog resumed = made_up_log(2, 6);
    for (const auto part : parts) resumed.ranks[1].steps[1].*part = "other";
    return causes({made_up_log(0, 2), resumed});
  };
  using Step = OptimizerStep;
  EXPECT_THAT(with_other({&Step::batches, &Step::rates, &Step::after}),
              ElementsAre("resume-data-differs"));
  EXPECT_THAT(with_other({&Step::generators, &Step::outputs, &Step::after}),
              ElementsAre("resume-rng-differs"));
  EXPECT_THAT(with_other({&Step::rates, &Step::optimizer, &Step::after}),
              ElementsAre("resume-lr-differs"));
  EXPECT_THAT(with_other({&Step::optimizer, &Step::after}),
              ElementsAre("resume-optimizer-differs"));
  // It never reaches the weights.
  EXPECT_THAT(with_other({&Step::generators, &Step::optimizer}), IsEmpty());
}

TEST_F(JobJudge, AJobThatEndsEarlyHasAnotherLength) {
  for (const int last : {2, 5}) {
    EXPECT_THAT(causes({made_up_log(0, 2), ending(JobEnd::finished, made_up_log(2, last))}),
                ElementsAre("resume-length-differs"));
  }
}

TEST_F(JobJudge, ARestartMayFailOnlyOnceTrainingIsDone) {
  const JobLog failed = ending(JobEnd::failed, made_up_log(2, 2));
  EXPECT_THAT(causes({made_up_log(0, 2), failed}), ElementsAre("restart-fails"));
  EXPECT_THAT(causes({made_up_log(0, 6), failed}), IsEmpty());
}

TEST_F(JobJudge, AFailedSaveIsIgnoredIfTheJobWentOnAndItIsMissed) {
  JobLog first = made_up_log(0, 5);
  first.disturbed = true;
  first.writes[1].error = {"ENOSPC"};
  EXPECT_THAT(causes({first, made_up_log(2, 6)}), ElementsAre("error-ignored"));
  EXPECT_THAT(causes({first, made_up_log(4, 6)}), IsEmpty());
  first.writes[1].error->in_background = true;
  EXPECT_THAT(causes({first, made_up_log(2, 6)}), IsEmpty());
}

TEST_F(JobJudge, AFailureIsToldWithTheCallsOnEitherSideOfIt) {
  events_ = {{{}, "rank 1", sim::EventKind::call, "stat a"},
             {{}, "rank 1", sim::EventKind::milestone, "raises"},
             {{}, "rank 0", sim::EventKind::call, "mkdir a"}};
  JobLog log = ending(JobEnd::failed, made_up_log(0, 1));
  log.failure_event = 1;
  const Difference found = findings({log}).at(0);
  EXPECT_EQ(found.cause, &kJobFails);
  EXPECT_THAT(found.text, ::testing::EndsWith("stat a\nand only then came\n    rank 0   mkdir a"));
}

TEST_F(JobJudge, RunningOutOfTimeIsAHangOnlyIfTheJobIsFarSlowerThanUninterrupted) {
  reference_.uninterrupted.real_seconds = 10;
  JobLog log = ending(JobEnd::too_long, made_up_log(0, 1));
  log.real_seconds = 60;
  EXPECT_THROW(causes({log}), UsageError);
  log.real_seconds = 600;
  EXPECT_THAT(causes({log}), ElementsAre("hang"));
}

TEST_F(JobJudge, WhatPoisonChangesInTheFirstJobIsAnEarlyUse) {
  JobLog log = made_up_log(0, 6);
  log.ranks[0].steps[0].after = "not a number";
  EXPECT_THAT(causes({log}), ElementsAre("result-differs"));
  EXPECT_THAT(causes({log}, "schedule"), ElementsAre("used-before-wait"));
  EXPECT_THAT(causes({ending(JobEnd::failed, made_up_log(0, 1))}, "schedule"),
              ElementsAre("used-before-wait"));
  EXPECT_THAT(causes({made_up_log(0, 2), ending(JobEnd::hung, made_up_log(2, 3))}, "schedule"),
              ElementsAre("hang"));
}

}  // namespace
}  // namespace derail::props::job
