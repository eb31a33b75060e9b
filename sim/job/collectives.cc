#include "sim/job/collectives.h"

#include <fmt/format.h>

#include <algorithm>

#include "sim/job/pending.h"

namespace derail::sim::job {
namespace {

std::string_view users_line(std::string_view place) { return place.substr(0, place.find(' ')); }

}  // namespace

bool Collectives::blocks(const Gate& gate) const {
  if (const auto* use = gate.as<UseStore>()) {
    const auto store = stores_.find(use->store);
    return store == stores_.end() ? KeyStore().would_wait(use->operation, use->key)
                                  : store->second.would_wait(use->operation, use->key);
  }
  const auto* wait = gate.as<WaitForCollective>();
  if (wait == nullptr) return false;
  const Ticket ticket{gate.rank, wait->number};
  return !exchange_.is_complete(ticket) && !is_broken(ticket);
}

bool Collectives::is_broken(Ticket ticket) const {
  if (!closed_.empty()) {
    const Post& post = exchange_.post_of(ticket);
    if (closed_.contains({post.channel, post.members})) return true;
  }
  // One that waits for a rank that has finished would hang under NCCL, and does so here.
  if (recorder_.log().end == JobEnd::finished) return false;
  return exchange_.is_mismatched(ticket) ||
         !std::ranges::all_of(exchange_.missing(ticket),
                              [&](int member) { return recorder_.runs(member); });
}

std::vector<int> Collectives::missing(const Gate& gate) const {
  const auto* wait = gate.as<WaitForCollective>();
  return wait != nullptr ? exchange_.missing({gate.rank, wait->number}) : std::vector<int>();
}

const std::string& Collectives::operation_awaited(const Gate& gate) const {
  return exchange_.post_of({gate.rank, std::get<WaitForCollective>(gate.request).number}).operation;
}

std::string Collectives::serve(const Gate& gate, const CodePlace& place) {
  if (const auto* request = gate.as<StartCollective>()) start(gate, *request, place);
  if (const auto* request = gate.as<WaitForCollective>()) {
    if (!request->collects) return blocks(gate) ? "" : "complete";
    return collect(gate.rank, *request, place);
  }
  const auto* use = gate.as<UseStore>();
  return use != nullptr ? use_store(gate, *use, place) : "";
}

std::string Collectives::time_out(const Gate& gate) {
  const auto& wait = std::get<WaitForCollective>(gate.request);
  const Post& post = exchange_.post_of({gate.rank, wait.number});
  if (wait.collects) closed_.insert({post.channel, post.members});
  return "timeout";
}

std::string Collectives::use_store(const Gate& gate, const UseStore& use, const CodePlace& place) {
  recorder_.record(recorder_.lane_of(gate), EventKind::collective,
                   describe_call(gate, *this, recorder_.folders()), place.line);
  const std::optional<std::string> value =
      stores_[use.store].apply(use.operation, use.key, use.value, use.amount);
  // An empty value is not the same as none.
  return value ? '=' + *value : "";
}

void Collectives::start(const Gate& gate, const StartCollective& request, const CodePlace& place) {
  const Ticket ticket{gate.rank, request.number};
  const std::string lane = recorder_.lane_of(gate);
  const std::string& operation = request.post.operation;
  Post post = request.post;
  post.place = place;
  const std::optional<std::string> mismatch = exchange_.post(ticket, std::move(post));
  recorder_.record(lane, EventKind::collective, operation, place.line, exchange_.link_of(ticket));
  // After a death, the survivors are out of step, and get an error for it.
  if (mismatch && recorder_.log().end == JobEnd::finished) {
    recorder_.stop(JobEnd::mismatched, *mismatch, {place.function});
  }
  not_waited_for_[ticket] = {fmt::format("{} starts {}   {}", lane, operation, place.line),
                             {place.function}};
}

std::string Collectives::collect(int rank, const WaitForCollective& request,
                                 const CodePlace& place) {
  const Ticket ticket{rank, request.number};
  if (is_broken(ticket)) {
    if (recorder_.log().end != JobEnd::finished) failed_.insert(rank);
    return {};
  }
  const Started& call = last_waited_[rank] = not_waited_for_.at(ticket);
  const bool waits_elsewhere =
      users_line(place.line) != users_line(exchange_.post_of(ticket).place.line);
  if (waits_elsewhere && recorder_.log().late_collective.empty()) blame(call);
  if (request.is_asked_for) not_waited_for_.erase(ticket);
  return exchange_.collect(ticket);
}

void Collectives::tensor_edited(int rank, const TensorEdited& edit) {
  if (recorder_.log().end != JobEnd::finished) return;
  // An input is checked before the wait, and an output after it.
  const Started& call =
      edit.is_input ? not_waited_for_.at({rank, edit.number}) : last_waited_[rank];
  recorder_.stop(JobEnd::edited,
                 fmt::format("{}\nand writes to its {} before it has waited for it", call.text,
                             edit.is_input ? "input" : "output"),
                 call.site);
}

void Collectives::finish() {
  for (const auto& [ticket, call] : not_waited_for_) blame(call);
}

void Collectives::blame(const Started& call) {
  recorder_.log().late_collective = call.text;
  recorder_.log().late_collective_site = call.site;
}

}  // namespace derail::sim::job
