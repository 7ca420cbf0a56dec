"""Generates C++ from .proto files."""

load("@deps//:prefix.bzl", "PREFIX")

def generate(name, srcs, suffix, flags):
    """Runs protoc on `srcs`, which may import any file of this package.

    Args:
      name: the target, whose files are a header and a source for each of `srcs`.
      srcs: the .proto files.
      suffix: what protoc puts before .h and .cc.
      flags: for protoc.
    """
    native.genrule(
        name = name,
        srcs = native.glob(["**/*.proto"]),
        outs = [src.replace(".proto", suffix + kind) for src in srcs for kind in [".h", ".cc"]],
        cmd = " ".join(
            ["$(location @deps//:bin/protoc) -Iproto -I%s/include" % PREFIX, flags] +
            ["proto/" + src for src in srcs],
        ),
        tools = ["@deps//:bin/grpc_cpp_plugin", "@deps//:bin/protoc"],
    )
