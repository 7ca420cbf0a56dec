"""Rules for code that builds only with --config=cuda."""

load("@cuda//:prefix.bzl", "CUDA_PREFIX")
load("@deps//:prefix.bzl", "PREFIX")

# Machine code for Ampere and Hopper, and PTX that the driver compiles for any other card.
_ARCHITECTURES = [
    "-gencode=arch=compute_75,code=compute_75",
    "-gencode=arch=compute_80,code=sm_80",
    "-gencode=arch=compute_90,code=sm_90",
]

def if_cuda(with_cuda, without_cuda = []):
    return select({"//third_party:cuda": with_cuda, "//conditions:default": without_cuda})

def requires_cuda():
    """A `target_compatible_with` value that makes the default build skip a target."""
    return if_cuda([], ["@cuda//:needs_config_cuda"])

def cuda_library(name, src, hdrs, uses, nvcc_flags = [], **kwargs):
    """Compiles one .cu file, which may include `hdrs` and the header files in `uses`."""
    native.genrule(
        name = name + "_object",
        srcs = [src] + hdrs + uses,
        outs = [name + ".o"],
        cmd = " ".join([
            CUDA_PREFIX + "/bin/nvcc -std=c++20 -O3 -Xcompiler=-fPIC,-Wall -Werror=all-warnings -I.",
            "-I" + CUDA_PREFIX + "/targets/x86_64-linux/include",
            "-ccbin " + PREFIX + "/bin/x86_64-conda-linux-gnu-g++",
            "-c $(location %s) -o $@" % src,
        ] + _ARCHITECTURES + nvcc_flags),
        target_compatible_with = requires_cuda(),
    )
    native.cc_library(
        name = name,
        srcs = [name + ".o"] + uses,
        hdrs = hdrs,
        deps = ["@cuda//:runtime"],
        target_compatible_with = requires_cuda(),
        **kwargs
    )
