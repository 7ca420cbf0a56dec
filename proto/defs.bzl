"""Generates C++ from one .proto file."""

load("@deps//:prefix.bzl", "PREFIX")

def cc_proto(name, src, imports = [], grpc = False):
    """Makes the library `name`.

    Args:
      name: the target.
      src: the file, below this package.
      imports: the `cc_proto` targets of the files that it imports.
      grpc: whether the file holds a service. Its stubs become the target NAME_grpc.
    """
    stem = src.removesuffix(".proto")
    native.filegroup(name = name + "_files", srcs = [src] + [i + "_files" for i in imports])
    protoc = "$(location @deps//:bin/protoc) -Iproto -I%s/include proto/%s " % (PREFIX, src)
    outputs = [(name, ".pb", "--cpp_out=$(RULEDIR)", imports + ["@deps//:protobuf"])]
    if grpc:
        plugin = "--plugin=protoc-gen-grpc=$(location @deps//:bin/grpc_cpp_plugin)"
        outputs.append((name + "_grpc", ".grpc.pb", plugin + " --grpc_out=$(RULEDIR)", [name, "@deps//:grpc"]))
    for target, suffix, flags, deps in outputs:
        native.genrule(
            name = target + "_sources",
            srcs = [name + "_files"],
            outs = [stem + suffix + ".h", stem + suffix + ".cc"],
            cmd = protoc + flags,
            tools = ["@deps//:bin/grpc_cpp_plugin", "@deps//:bin/protoc"],
        )
        native.cc_library(
            name = target,
            srcs = [stem + suffix + ".cc"],
            hdrs = [stem + suffix + ".h"],
            copts = ["-w", "-O1"],
            includes = ["."],
            deps = deps,
        )
