workspace(name = "muster")

# Bazel's built-in packages load these three; one stand-in keeps the build offline.
[local_repository(
    name = name,
    path = "third_party/offline_rules",
) for name in [
    "bazel_skylib",
    "rules_cc",
    "rules_python",
]]

load("//third_party:prefix.bzl", "cuda_repository", "prefix_repository")

prefix_repository(name = "deps")

cuda_repository(name = "cuda")

register_toolchains("@deps//:toolchain")
