// The record that a member of a Gloo group publishes has its host's name, its listener's address in
// 136 bytes, and 8 bytes for each member. As all members read all records, a group's bytes would
// grow with the cube of its size. Only the address and the port tell a peer anything.
#pragma once

#include <string>
#include <string_view>

namespace muster {

// Returns 6 bytes for IPv4 and 26 for IPv6. A record in any layout but the one that is known here
// is returned whole, so that another release of Gloo costs bytes, but still connects.
std::string ShortenGlooRecord(std::string_view record, int workers);

// Returns a record that serves Gloo as the original would. Its host has no name, from which Gloo
// would only number the members of one host, and sends and receives do not use that number.
std::string RestoreGlooRecord(std::string_view shortened, int workers);

}  // namespace muster
