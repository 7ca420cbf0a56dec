"""Runs Python files with the toolchain's interpreter."""

def python_binary(name, module, data, **kwargs):
    native.sh_binary(
        name = name,
        srcs = ["//tools:run_python.sh"],
        args = ["-m", module],
        data = data + ["@deps//:bin/python"],
        **kwargs
    )

def python_test(name, data, **kwargs):
    """A pytest run of NAME.py."""
    native.sh_test(
        name = name,
        srcs = ["//tools:run_python.sh"],
        args = ["-m", "pytest", "-q", "-ra", "-p", "no:cacheprovider", "$(location %s.py)" % name],
        data = data + [name + ".py", "@deps//:bin/python"],
        **kwargs
    )
