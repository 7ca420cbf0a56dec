#include "worker/daemon/relay_transport.h"

#include <algorithm>
#include <cstring>

#include <absl/functional/function_ref.h>

#include "common/base/status.h"
#include "common/protocol/wire_format.h"
#include "muster/protocol/v1/parameter_relay.grpc.pb.h"
#include "worker/base/range.h"

namespace muster {
namespace {

using protocol::v1::Call;
using protocol::v1::ExchangeResponse;
using protocol::v1::RelayService;

// The Transport for workers that reach only the coordinator, which sums and copies for them.
class RelayTransport final : public Transport {
 public:
  RelayTransport(std::unique_ptr<RelayService::Stub> stub, Call scope, std::stop_token abort,
                 std::function<void()> show_activity)
      : stub_(std::move(stub)),
        scope_(std::move(scope)),
        abort_(std::move(abort)),
        show_activity_(std::move(show_activity)) {}

  absl::Status Sum(std::span<double> values) override {
    return ExchangeWhole(NewCall(Call::SUM_DOUBLES), values.data(), std::ssize(values));
  }

  absl::Status Sum(std::span<float> values, v1::NumberFormat format,
                   std::span<float> remainder) override {
    Call call = NewCall(Call::SUM_FLOATS);
    call.set_format(format);
    if (!wire::Rounds(format)) return ExchangeWhole(call, values.data(), std::ssize(values));
    return Exchange(
        call, std::ssize(values),
        [&](Range piece, std::string& bytes) {
          bytes.resize(wire::EncodedBytes(format, piece.size()));
          wire::EncodeAndClear(format, Part(values, piece), bytes.data(), Part(remainder, piece));
        },
        [&](Range piece, const ExchangeResponse& response) {
          const auto add = [&](const std::string& bytes, std::span<float> sum) {
            if (std::ssize(bytes) != wire::EncodedBytes(format, piece.size())) return false;
            wire::AddDecoded(format, bytes.data(), 1, Part(sum, piece));
            return true;
          };
          return add(response.piece(), values) &&
                 (response.remainder().empty() || add(response.remainder(), remainder));
        });
  }

  absl::Status Copy(void* bytes, int64_t size, int from, std::span<const int> to) override {
    Call call = NewCall(Call::COPY);
    call.set_sends(call.rank() == from);
    call.set_receives(std::ranges::count(to, call.rank()) > 0);
    return ExchangeWhole(call, static_cast<char*>(bytes), size);
  }

  int64_t bytes_sent() const override { return bytes_sent_; }

 private:
  using Fill = absl::FunctionRef<void(Range piece, std::string& bytes)>;
  // Returns whether the response has the right size.
  using Take = absl::FunctionRef<bool(Range piece, const ExchangeResponse&)>;

  Call NewCall(Call::Kind kind) const {
    Call call = scope_;
    call.set_kind(kind);
    call.set_sends(true);
    call.set_receives(true);
    return call;
  }

  template <typename T>
  absl::Status ExchangeWhole(const Call& call, T* values, int64_t count) {
    return Exchange(
        call, count,
        [&](Range piece, std::string& bytes) {
          bytes.assign(reinterpret_cast<char*>(values + piece.begin), piece.size() * sizeof(T));
        },
        [&](Range piece, const ExchangeResponse& response) {
          if (response.piece().size() != piece.size() * sizeof(T)) return false;
          std::memcpy(values + piece.begin, response.piece().data(), response.piece().size());
          return true;
        });
  }

  // In several calls if need be, so that the coordinator never holds a whole large model.
  absl::Status Exchange(Call call, int64_t count, Fill fill, Take take) {
    for (const Range part : Pieces(count, wire::kCallValues)) {
      call.set_number(calls_++);
      call.set_count(part.size());
      MUSTER_RETURN_IF_ERROR(MakeCall(call, part.begin, fill, take));
    }
    return absl::OkStatus();
  }

  absl::Status MakeCall(const Call& call, int64_t first, Fill fill, Take take) {
    grpc::ClientContext context;
    // After an outage, the session may be back a moment before this channel is.
    context.set_wait_for_ready(call.number() == 0);
    const std::stop_callback cancel(abort_, [&] { context.TryCancel(); });
    const auto stream = stub_->Exchange(&context);
    std::vector<Range> pieces = Pieces(call.count(), wire::kPieceValues);
    for (Range& piece : pieces) piece = {first + piece.begin, first + piece.end};

    protocol::v1::ExchangeRequest request;
    *request.mutable_call() = call;
    bool whole = stream->Write(request);
    request.clear_call();
    for (size_t index = 0; whole && call.sends() && index < pieces.size(); ++index) {
      fill(pieces[index], *request.mutable_piece());
      bytes_sent_ += std::ssize(request.piece());
      whole = stream->Write(request);
      show_activity_();
    }
    size_t received = 0;
    for (ExchangeResponse response; stream->Read(&response); ++received) {
      whole = whole && received < pieces.size() && take(pieces[received], response);
      show_activity_();
    }
    const grpc::Status status = stream->Finish();
    if (status.ok() && whole && received == (call.receives() ? pieces.size() : 0)) {
      return absl::OkStatus();
    }
    return absl::AbortedError("the relay failed: " + status.error_message());
  }

  std::unique_ptr<RelayService::Stub> stub_;
  Call scope_;
  std::stop_token abort_;
  std::function<void()> show_activity_;
  int64_t calls_ = 0;
  int64_t bytes_sent_ = 0;
};

}  // namespace

std::unique_ptr<Transport> MakeRelayTransport(const std::shared_ptr<grpc::Channel>& channel,
                                              const std::string& job_uid, int64_t generation,
                                              const GroupPlan& plan,
                                              std::function<void()> show_activity) {
  Call scope;
  scope.set_job_uid(job_uid);
  scope.set_generation(generation);
  scope.set_rank(plan.worker);
  return std::make_unique<RelayTransport>(RelayService::NewStub(channel), std::move(scope),
                                          plan.abort, std::move(show_activity));
}

}  // namespace muster
