"""One library, and one test program, for each folder of C++."""

# For code that no training step waits for. It compiles in two thirds of the time.
COLD = ["-O1"]

# For loops over every value of a file or a message, which -O2 leaves scalar.
VECTORIZE = ["-O3", "-fopenmp-simd", "-fno-trapping-math"]

def as_one_unit(name, srcs, **kwargs):
    """Makes NAME.unit.cc, which includes all of `srcs`, and the library NAME_parts that it needs.

    Most of a small file's compile time goes into the headers of LibTorch, Protobuf, gRPC or Arrow,
    and this reads them once. Names that are private to a file must differ within its folder.

    Args:
      name: the stem of both targets.
      srcs: the files.
      **kwargs: for both targets.
    """
    lines = ['#include "%s/%s"  // NOLINT' % (native.package_name(), src) for src in srcs]
    native.genrule(
        name = name + "_unit",
        outs = [name + ".unit.cc"],
        cmd = "printf '%%s\\n' '%s' >$@" % "' '".join(lines),
        **kwargs
    )
    native.cc_library(name = name + "_parts", textual_hdrs = srcs, **kwargs)

def folder(name, deps = [], exclude = [], generated = [], **kwargs):
    """The library of this folder's files, other than its tests and programs.

    Args:
      name: the folder's.
      deps: the libraries that it needs.
      exclude: files that belong to other targets.
      generated: files to be included that a rule makes.
      **kwargs: for the library.
    """
    srcs = native.glob(
        ["*.cc"],
        exclude = exclude + ["*_test.cc", "*_benchmark.cc", "*main.cc"],
        allow_empty = True,
    )
    parts = []
    if len(srcs) > 1:
        as_one_unit(name, srcs, testonly = kwargs.get("testonly"))
        srcs, parts = [name + ".unit.cc"], [name + "_parts"]
    native.cc_library(
        name = name,
        srcs = srcs,
        hdrs = native.glob(["*.h"], exclude = exclude, allow_empty = True),
        textual_hdrs = generated + native.glob(["*.inc"], allow_empty = True),
        implementation_deps = parts,
        deps = deps,
        visibility = ["//visibility:public"],
        **kwargs
    )

def folder_test(name, deps, exclude = [], copts = ["-O0"], **kwargs):
    """The GoogleTest program of this folder's *_test.cc files."""
    as_one_unit(name, native.glob(["*_test.cc"], exclude = exclude), testonly = True)
    native.cc_test(
        name = name,
        srcs = [name + ".unit.cc"],
        copts = copts,
        deps = deps + [name + "_parts", "@deps//:gtest"],
        **kwargs
    )
