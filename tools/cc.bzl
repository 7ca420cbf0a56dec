"""Shorthands for the one-target-per-file layout."""

def library(name, **kwargs):
    """A library made of NAME.h and, if it exists, NAME.cc."""
    native.cc_library(
        name = name,
        srcs = native.glob([name + ".cc"], allow_empty = True),
        hdrs = [name + ".h"],
        **kwargs
    )

def unit_test(name, deps, size = "small", **kwargs):
    """A GoogleTest program made of NAME.cc."""
    native.cc_test(
        name = name,
        size = size,
        srcs = [name + ".cc"],
        deps = deps + ["@deps//:gtest"],
        **kwargs
    )
