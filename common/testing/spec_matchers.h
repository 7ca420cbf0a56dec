#pragma once

#include <string>

#include <absl/log/absl_check.h>
#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/message_differencer.h>

#include "muster/v1/job_spec.pb.h"

namespace muster {

// From protobuf's text format, which shares no code with the job file's reader.
inline v1::JobSpec SpecOf(const std::string& text) {
  v1::JobSpec spec;
  ABSL_CHECK(google::protobuf::TextFormat::ParseFromString(text, &spec)) << text;
  return spec;
}

MATCHER_P(IsSpec, expected, "") {
  std::string differences;
  google::protobuf::util::MessageDifferencer differencer;
  differencer.ReportDifferencesToString(&differences);
  const bool same = differencer.Compare(expected, arg);
  *result_listener << differences;
  return same;
}

}  // namespace muster
